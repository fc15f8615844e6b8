/* Patchers as a VM would write them, correct and faulty. build.sh compiles them for each ISA. */
#include <stddef.h>
#include <stdint.h>

void *memcpy(void *, const void *, size_t);
int mprotect(void *, size_t, int);
long sysconf(int);
enum { PROT_READ = 1, PROT_WRITE = 2, PROT_EXEC = 4, SC_PAGESIZE = 30 };

static void flush(void *start, size_t size) {
  __builtin___clear_cache((char *)start, (char *)start + size);
}

/* A direct call keeps its target in one 32-bit field. */
#if defined(__x86_64__)
enum { FIELD = 1 };
static uint32_t field(char *site, char *target) { return target - (site + 5); }
#elif defined(__aarch64__)
enum { FIELD = 0 };
static uint32_t field(char *site, char *target) {
  return 0x94000000 | ((target - site) >> 2 & 0x3FFFFFF);
}
#else
enum { FIELD = 0 };
static uint32_t field(char *site, char *target) {
  return 0xEB000000 | ((target - (site + 8)) >> 2 & 0xFFFFFF);
}
#endif

/* Writes through `writable`, which is the site or a second mapping of it. */
void retarget_through(char *site, char *target, char *writable) {
  uint32_t *word = (uint32_t *)(writable + FIELD);
  uint32_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(word, &seen, field(site, target), 1, __ATOMIC_ACQ_REL,
                                      __ATOMIC_RELAXED)) {
  }
  flush(site + FIELD, 4);
}

void retarget(char *site, char *target) { retarget_through(site, target, site); }

/* Faulty: a thread can fetch the call between two of the bytes. */
void retarget_bytewise(char *site, char *target) {
  uint32_t bits = field(site, target);
  for (int i = 0; i < 4; i++) ((volatile char *)site)[FIELD + i] = bits >> 8 * i;
  flush(site + FIELD, 4);
}

void unprotect_and_retarget(char *site, char *target) {
  uintptr_t size = sysconf(SC_PAGESIZE);
  void *page = (void *)((uintptr_t)site & -size);
  if (mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return;
  retarget(site, target);
  mprotect(page, size, PROT_READ | PROT_EXEC);
}

void install(char *site, char *buffer, const char *body, size_t size) {
  memcpy(buffer, body, size);
  flush(buffer, size);
  retarget(site, buffer);
}

/* Faulty on ARM and ARM64: only the site is flushed. */
void install_unflushed(char *site, char *buffer, const char *body, size_t size) {
  memcpy(buffer, body, size);
  retarget(site, buffer);
}

#if defined(__aarch64__)
static void copy_and_flush(char *to, const char *from, size_t size, uintptr_t stride) {
  uintptr_t start = (uintptr_t)to & -stride, end = (uintptr_t)to + size;
  memcpy(to, from, size);
  for (uintptr_t at = start; at < end; at += stride) __asm__ volatile("dc cvau, %0" ::"r"(at) : "memory");
  __asm__ volatile("dsb ish" ::: "memory");
  for (uintptr_t at = start; at < end; at += stride) __asm__ volatile("ic ivau, %0" ::"r"(at) : "memory");
  __asm__ volatile("dsb ish; isb" ::: "memory");
}

void copy_by_real_lines(char *to, const char *from, size_t size) {
  uint64_t type;
  __asm__("mrs %0, ctr_el0" : "=r"(type));
  copy_and_flush(to, from, size, 4 << (type & 15));
}

/* Faulty on a core with shorter lines. */
void copy_by_128_bytes(char *to, const char *from, size_t size) {
  copy_and_flush(to, from, size, 128);
}

/* Faulty out of reach: the offset is cut to the field's 19 bits. */
void retarget_conditional(uint32_t *site, uint32_t *target) {
  *site = (*site & 0xFF00001F) | ((target - site) & 0x7FFFF) << 5;
  flush(site, 4);
}
#endif

#if defined(__arm__)
void retarget_by_system_call(char *site, char *target) {
  *(volatile uint32_t *)site = field(site, target);
  register char *start __asm__("r0") = site, *end __asm__("r1") = site + 4;
  register long flags __asm__("r2") = 0, number __asm__("r7") = 0xF0002;
  __asm__ volatile("svc 0" : "+r"(start) : "r"(end), "r"(flags), "r"(number) : "memory");
}
#endif
