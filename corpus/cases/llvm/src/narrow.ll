; On x86-64, address space 271 has pointers of 32 bits, whose locations take four bytes. Here they
; are compressed references. "statepoint-example" would refuse to relocate them. entry(n) = n+2

@base = external dso_local global i64

declare ptr @gc_alloc(i64, i64)
declare void @gc_poll()
declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare ptr @llvm.experimental.gc.result.p0(token)
declare ptr addrspace(271) @llvm.experimental.gc.relocate.p271(token, i32, i32)

define internal ptr addrspace(271) @box(ptr %object, i64 %v) noinline {
  store i64 %v, ptr %object
  %base = load i64, ptr @base
  %address = ptrtoint ptr %object to i64
  %distance = sub i64 %address, %base
  %units = lshr i64 %distance, 3
  %narrow = inttoptr i64 %units to ptr addrspace(271)
  ret ptr addrspace(271) %narrow
}

define internal i64 @unbox(ptr addrspace(271) %narrow) noinline {
  %base = load i64, ptr @base
  %units = ptrtoint ptr addrspace(271) %narrow to i64
  %distance = shl i64 %units, 3
  %address = add i64 %base, %distance
  %object = inttoptr i64 %address to ptr
  %v = load i64, ptr %object
  ret i64 %v
}

define i64 @entry(i64 %n) gc "shadow-stack" {
  %first = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 1, i32 0, ptr elementtype(ptr (i64, i64)) @gc_alloc, i32 2, i32 0, i64 0, i64 8, i32 0, i32 0)
  %new_a = call ptr @llvm.experimental.gc.result.p0(token %first)
  %a = call ptr addrspace(271) @box(ptr %new_a, i64 %n)
  %second = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 2, i32 0, ptr elementtype(ptr (i64, i64)) @gc_alloc, i32 2, i32 0, i64 0, i64 8, i32 0, i32 0) [ "gc-live"(ptr addrspace(271) %a) ]
  %new_b = call ptr @llvm.experimental.gc.result.p0(token %second)
  %a2 = call ptr addrspace(271) @llvm.experimental.gc.relocate.p271(token %second, i32 0, i32 0)
  %b = call ptr addrspace(271) @box(ptr %new_b, i64 2)
  %poll = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 3, i32 0, ptr elementtype(void ()) @gc_poll, i32 0, i32 0, i32 0, i32 0) [ "gc-live"(ptr addrspace(271) %a2, ptr addrspace(271) %b) ]
  %a3 = call ptr addrspace(271) @llvm.experimental.gc.relocate.p271(token %poll, i32 0, i32 0)
  %b2 = call ptr addrspace(271) @llvm.experimental.gc.relocate.p271(token %poll, i32 1, i32 1)
  %x = call i64 @unbox(ptr addrspace(271) %a3)
  %y = call i64 @unbox(ptr addrspace(271) %b2)
  %s = add i64 %x, %y
  ret i64 %s
}
