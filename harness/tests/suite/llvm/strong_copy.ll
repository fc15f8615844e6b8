; Replaces one function of weak_copy.ll, and repeats another.

$shared = comdat any

declare void @gc_poll()

define i64 @replaced(ptr addrspace(1) %p) noinline gc "statepoint-example" {
  %v = call i64 @shared(ptr addrspace(1) %p)
  %w = load i64, ptr addrspace(1) %p
  %both = and i64 %v, %w
  ret i64 %both
}

define linkonce_odr i64 @shared(ptr addrspace(1) %p) noinline comdat gc "statepoint-example" {
  %pad = alloca [8 x i64]
  store volatile i64 0, ptr %pad
  call void @gc_poll()
  %v = load i64, ptr addrspace(1) %p
  ret i64 %v
}
