// An inline cache as a VM would write it: with a namespace, a constructor, `new` and logging.
extern "C" {
extern void *stderr;
int fprintf(void *stream, const char *format, ...);
long sysconf(int name);
}

namespace vm {
struct Record {
  long data;
  void *target;
};

constexpr int kPageSizeName = 30;
static const long page_size = sysconf(kPageSizeName);

void Relink(Record **slot, long address, void *target) {
  fprintf(stderr, "relinking %p\n", slot);
  __atomic_store_n(slot, new Record{address % page_size, target}, __ATOMIC_RELEASE);
}
} // namespace vm
