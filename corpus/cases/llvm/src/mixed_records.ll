; Stackmaps and a patchpoint stand among statepoints. The second stackmap has the operands of a
; statepoint, and lists an integer twice as if it were a reference. entry(n) = 2n+1

declare ptr addrspace(1) @gc_alloc(i64, i64)
declare void @gc_poll()
declare void @llvm.experimental.stackmap(i64, i32, ...)
declare void @llvm.experimental.patchpoint.void(i64, i32, ptr, i32, ...)

define i64 @entry(i64 %n) gc "statepoint-example" {
  %odd = add i64 %n, 1
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 1, i32 8, i64 %n) "gc-leaf-function"
  %a = call ptr addrspace(1) @gc_alloc(i64 0, i64 8) "statepoint-id"="2"
  store i64 %n, ptr addrspace(1) %a
  call void @gc_poll()
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 3, i32 0, i64 0, i64 0, i64 0, i64 %odd, i64 %odd) "gc-leaf-function"
  call void (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.void(i64 4, i32 16, ptr null, i32 0, i64 0, i64 0, i64 0, i64 %odd, i64 %odd) "gc-leaf-function"
  call void @gc_poll()
  %v = load i64, ptr addrspace(1) %a
  %sum = add i64 %v, %odd
  ret i64 %sum
}
