; entry(n) = 4n, by calls through pointers in the convention that replaces CC.
%Triple = type { i64, ptr addrspace(1), ptr addrspace(1) }

declare ptr addrspace(1) @gc_alloc(i64, i64)
declare void @gc_poll()

@table = global [4 x ptr] [ptr @get, ptr @last_of_ten, ptr @triple, ptr @touch]

define CC i64 @get(ptr addrspace(1) %box) noinline gc "statepoint-example" {
  call void @gc_poll()
  %n = load i64, ptr addrspace(1) %box
  ret i64 %n
}

define CC i64 @last_of_ten(i64, i64, i64, i64, i64, i64, i64, i64, i64, i64 %last) noinline gc "statepoint-example" {
  call void @gc_poll()
  ret i64 %last
}

define %Triple @triple(i64 %n, ptr addrspace(1) %box) noinline gc "statepoint-example" {
  %new = call ptr addrspace(1) @gc_alloc(i64 0, i64 8)
  store i64 %n, ptr addrspace(1) %new
  %one = insertvalue %Triple undef, i64 %n, 0
  %two = insertvalue %Triple %one, ptr addrspace(1) %box, 1
  %three = insertvalue %Triple %two, ptr addrspace(1) %new, 2
  ret %Triple %three
}

define preserve_mostcc void @touch() noinline {
  ret void
}

; The last call's adjustment of sp merges with the epilogue.
define CC i64 @repeat(ptr %function, ptr addrspace(1) %box) noinline gc "statepoint-example" {
start:
  br label %again
again:
  %count = phi i64 [ 0, %start ], [ %next, %again ]
  %n = call CC i64 %function(ptr addrspace(1) %box)
  %next = add i64 %count, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %again, label %done
done:
  %last = call CC i64 %function(ptr addrspace(1) %box)
  ret i64 %last
}

define i64 @entry(i64 %n) gc "statepoint-example" {
  %get = load volatile ptr, ptr @table
  %last_of_ten = load volatile ptr, ptr getelementptr (ptr, ptr @table, i64 1)
  %triple = load volatile ptr, ptr getelementptr (ptr, ptr @table, i64 2)
  %touch = load volatile ptr, ptr getelementptr (ptr, ptr @table, i64 3)
  %box = call ptr addrspace(1) @gc_alloc(i64 0, i64 8)
  store i64 %n, ptr addrspace(1) %box
  %a = call CC i64 @repeat(ptr %get, ptr addrspace(1) %box)
  %b = call CC i64 %last_of_ten(i64 0, i64 1, i64 2, i64 3, i64 4, i64 5, i64 6, i64 7, i64 8, i64 %a)
  %parts = call %Triple %triple(i64 %n, ptr addrspace(1) %box)
  %second = extractvalue %Triple %parts, 1
  %third = extractvalue %Triple %parts, 2
  call preserve_mostcc void %touch() "gc-leaf-function"
  call void @gc_poll()
  %c = load i64, ptr addrspace(1) %second
  %d = load i64, ptr addrspace(1) %third
  %ab = add i64 %a, %b
  %cd = add i64 %c, %d
  %sum = add i64 %ab, %cd
  ret i64 %sum
}
