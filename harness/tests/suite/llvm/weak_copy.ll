; Two of the functions in strong_copy.ll, with other code and so other maps.
; entry(n) = 2n

$shared = comdat any

declare ptr addrspace(1) @gc_alloc(i64, i64)
declare void @gc_poll()

define weak i64 @replaced(ptr addrspace(1) %p) noinline gc "statepoint-example" {
  %pad = alloca [8 x i64]
  store volatile i64 123456789012, ptr %pad
  call void @gc_poll()
  call void @gc_poll()
  %v = load i64, ptr addrspace(1) %p
  %wrong = add i64 %v, 100
  ret i64 %wrong
}

define linkonce_odr i64 @shared(ptr addrspace(1) %p) noinline comdat gc "statepoint-example" {
  call void @gc_poll()
  %v = load i64, ptr addrspace(1) %p
  ret i64 %v
}

define i64 @entry(i64 %n) gc "statepoint-example" {
  %p = call ptr addrspace(1) @gc_alloc(i64 0, i64 8)
  store i64 %n, ptr addrspace(1) %p
  %a = call i64 @replaced(ptr addrspace(1) %p)
  %b = call i64 @shared(ptr addrspace(1) %p)
  %sum = add i64 %a, %b
  ret i64 %sum
}
