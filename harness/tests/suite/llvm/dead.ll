; At -O0 the block `dead` is kept after an epilogue, where the unwind table has no frame.
declare void @gc_poll()

define i64 @entry(i64 %n) gc "statepoint-example" {
  call void @gc_poll()
  %zero = icmp eq i64 %n, 0
  br i1 %zero, label %early, label %test
early:
  ret i64 1
test:
  %never = icmp ne i64 %n, %n
  br i1 %never, label %dead, label %done
dead:
  call void @gc_poll()
  unreachable
done:
  ret i64 %n
}
