// Many operations on many types, alone and in loops, so that a compiler uses many instructions.

#define ALONE(T, name, value) T name##_##T(T a, T b, T c) { return value; }
#define LOOPS(T, name, value) \
    void each_##name##_##T(T *restrict out, T *x, T *y, T *z) { \
        for (int n = 0; n < 64; n++) { T a = x[n], b = y[n], c = z[n]; out[n] = value; } \
    }
#define BOTH(T, name, value) ALONE(T, name, value) LOOPS(T, name, value)
#define FOLD(T, name, value) \
    T fold_##name##_##T(T *x, T *y, T a) { for (int n = 0; n < 64; n++) { T b = x[n], c = y[n]; a = value; } return a; }
#define CONVERT(From, To) \
    To From##_to_##To(From a) { return a; } \
    void each_##From##_to_##To(To *restrict out, From *x) { for (int n = 0; n < 64; n++) out[n] = x[n]; }

#define NUMBER(T) \
    BOTH(T, add, a + b) BOTH(T, subtract, a - b) BOTH(T, multiply, a * b) BOTH(T, divide, a / b) \
    BOTH(T, fused, a * b + c) BOTH(T, negate, -a) BOTH(T, tenth, a / 10) BOTH(T, least, a < b ? a : b) \
    BOTH(T, choose, a == b ? c : a + 1) BOTH(T, distance, a > b ? a - b : b - a) BOTH(T, order, (a > b) - (a < b)) \
    FOLD(T, sum, a + b) FOLD(T, dot, a + b * c) FOLD(T, most, a > b ? a : b) \
    void reverse_##T(T *restrict out, T *x) { for (int n = 0; n < 64; n++) out[n] = x[63 - n]; } \
    void pairs_##T(T *restrict out, T *x) { for (int n = 0; n < 64; n++) out[n] = x[2 * n] + x[2 * n + 1]; } \
    void spread_##T(T *restrict out, T *x) { for (int n = 0; n < 64; n++) out[3 * n] = out[3 * n + 1] = out[3 * n + 2] = x[n]; } \
    CONVERT(T, i8) CONVERT(T, u16) CONVERT(T, i32) CONVERT(T, u32) CONVERT(T, i64) CONVERT(T, u64) \
    CONVERT(T, float) CONVERT(T, double) CONVERT(T, extended)

#define BITS(T) (8 * sizeof(T))
#define ATOMIC(T, name) \
    T atomic_##name##_##T(T *at, T a) { return __atomic_fetch_##name(at, a, __ATOMIC_SEQ_CST); } \
    void blind_##name##_##T(T *at, T a) { __atomic_fetch_##name(at, a, __ATOMIC_RELAXED); }
#define INTEGER(T) NUMBER(T) \
    BOTH(T, remainder, a % b) BOTH(T, left, a << b) BOTH(T, right, a >> b) BOTH(T, mix, (a & ~b) ^ (c | a)) \
    BOTH(T, rotate, a << 5 | a >> (BITS(T) - 5)) BOTH(T, funnel, a << c | b >> (BITS(T) - c)) \
    BOTH(T, field, a >> 3 & 15) BOTH(T, low, a & (((T)1 << b) - 1)) BOTH(T, lowest, a & -a) BOTH(T, rest, a & (a - 1)) \
    BOTH(T, bit, a | (T)1 << b) BOTH(T, mean, (a + b + 1) >> 1) BOTH(T, high, (i64)a * b >> BITS(T) / 2) \
    BOTH(T, saturated, __builtin_elementwise_add_sat(a, b)) BOTH(T, mirrored, __builtin_elementwise_bitreverse(a)) \
    BOTH(T, ones, __builtin_popcountll(a)) BOTH(T, leading, __builtin_clzll(a)) BOTH(T, trailing, __builtin_ctz(a)) \
    BOTH(T, swapped, __builtin_bswap64(a) + __builtin_bswap32(b)) BOTH(T, checked, __builtin_mul_overflow(a, b, &c) ? 0 : c) \
    ATOMIC(T, add) ATOMIC(T, sub) ATOMIC(T, and) ATOMIC(T, or) ATOMIC(T, xor) ATOMIC(T, min) ATOMIC(T, max) \
    T swap_##T(T *at, T a, T b) { \
        __atomic_compare_exchange_n(at, &a, b, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE); \
        __atomic_store_n(at, __atomic_load_n(at + 1, __ATOMIC_ACQUIRE), __ATOMIC_RELEASE); \
        return __atomic_exchange_n(at, a, __ATOMIC_SEQ_CST); \
    }
#define FLOAT(T) NUMBER(T) \
    BOTH(T, root, __builtin_elementwise_sqrt(a)) BOTH(T, floor, __builtin_elementwise_floor(a)) \
    BOTH(T, round, __builtin_elementwise_round(a)) BOTH(T, rint, __builtin_elementwise_rint(a)) \
    BOTH(T, sign, __builtin_elementwise_copysign(a, b)) BOTH(T, most, __builtin_elementwise_max(a, b))

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef long double extended;

INTEGER(i8) INTEGER(u8) INTEGER(i16) INTEGER(u16) INTEGER(i32) INTEGER(u32) INTEGER(i64) INTEGER(u64)
FLOAT(float) FLOAT(double) FLOAT(extended)
#ifdef __ARM_ARCH
FLOAT(_Float16)
#endif
