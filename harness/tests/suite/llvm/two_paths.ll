; entry(n) = n. One call has a record with the id 77, and is made only if n is 0.
declare ptr addrspace(1) @gc_alloc(i64, i64)
declare void @gc_poll()

define i64 @entry(i64 %n) gc "statepoint-example" {
  %box = call ptr addrspace(1) @gc_alloc(i64 0, i64 8) "statepoint-id"="1"
  store i64 %n, ptr addrspace(1) %box
  %rare = icmp eq i64 %n, 0
  br i1 %rare, label %poll, label %done
poll:
  call void @gc_poll() "statepoint-id"="77"
  br label %done
done:
  %value = load i64, ptr addrspace(1) %box
  ret i64 %value
}
