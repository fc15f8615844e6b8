// An inline cache that is switched by publishing one pointer to a filled-in record.
namespace {
struct Record {
  long data;
  void *target;
};

template <int Order> void publish(Record **slot, Record *spare, long data, void *target) {
  *spare = {data, target};
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  __atomic_store_n(slot, spare, Order);
}
} // namespace

extern "C" void publish_released(Record **slot, Record *spare, long data, void *target) {
  publish<__ATOMIC_RELEASE>(slot, spare, data, target);
}

// Faulty on ARM and ARM64: the pointer can be seen before the fields.
extern "C" void publish_relaxed(Record **slot, Record *spare, long data, void *target) {
  publish<__ATOMIC_RELAXED>(slot, spare, data, target);
}
