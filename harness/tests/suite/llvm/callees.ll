; entry(n) = 5n + 1, by way of callees that keep registers and slots in unusual ways.
%Pair = type { i64, i64, ptr addrspace(1) }

declare ptr addrspace(1) @gc_alloc(i64, i64)
declare void @gc_poll()

@card = global i8 0

define void @mark() noinline "gc-leaf-function" {
  store volatile i8 1, ptr @card
  ret void
}

; These cannot collect, and give their argument back in the register in which it came.
define ptr addrspace(1) @marked(ptr addrspace(1) %box) noinline gc "statepoint-example" {
  call void @mark()
  ret ptr addrspace(1) %box
}

define %Pair @third(i64 %a, i64 %b, ptr addrspace(1) %box, ptr addrspace(1) %same) noinline gc "statepoint-example" {
  %one = insertvalue %Pair zeroinitializer, ptr addrspace(1) %box, 2
  ret %Pair %one
}

; It reads its stack argument only after the call.
define i64 @ninth(i64, i64, i64, i64, i64, i64, i64, i64, ptr addrspace(1) %box) noinline gc "statepoint-example" {
  call void @mark()
  %n = load volatile i64, ptr addrspace(1) %box
  ret i64 %n
}

; Unwinding finds the caller's roots that it saves.
define preserve_mostcc void @slow_path() noinline gc "statepoint-example" {
  call void @gc_poll()
  ret void
}

define tailcc i64 @last(i64, i64, i64, i64, i64, i64, i64, i64, i64 %n) noinline gc "statepoint-example" {
  ret i64 %n
}

; What it pops hides what its callee does.
define tailcc i64 @forward(i64, i64, i64, i64, i64, i64, i64, i64, i64 %n) noinline "frame-pointer"="all" gc "statepoint-example" {
  %same = call tailcc i64 @last(i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 %n)
  call void @gc_poll()
  ret i64 %same
}

define i64 @entry(i64 %n) gc "statepoint-example" {
  %new = call ptr addrspace(1) @gc_alloc(i64 0, i64 8)
  store i64 %n, ptr addrspace(1) %new
  %box = call ptr addrspace(1) @marked(ptr addrspace(1) %new)
  %pair = call %Pair @third(i64 0, i64 0, ptr addrspace(1) %box, ptr addrspace(1) %box)
  %same = extractvalue %Pair %pair, 2
  call preserve_mostcc void @slow_path()
  %a = call i64 @ninth(i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, ptr addrspace(1) %same)
  %b = call tailcc i64 @forward(i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 %a)
  %times = mul i64 %b, 5
  %sum = add i64 %times, 1
  ret i64 %sum
}
