// A decoder of ARM's pool loads, as a VM would write it, and two faulty variants.
// build.sh makes decoders.o from this.

typedef unsigned word;

enum fault { NONE, LOOKS_AT_THE_END, DROPS_MOVT };

static word imm16(word w) { return (w >> 4 & 0xf000) | (w & 0xfff); }

static word rotated(word w) { return __builtin_rotateright32(w & 0xff, 2 * (w >> 8 & 15)); }

static int slot(word offset) { return (offset - 11) / 4; }

static int decode_with(const word *end, enum fault fault) {
  const word *at = end - 1;
  word low = *at & 0xfff, high = 0;
  if ((*at & 0xffff0000) == 0xe59a0000) return slot(low); // ldr rd, [pp, #low]
  if ((*at & 0xfff00000) != 0xe5900000) return -1;        // ldr rd, [rd, #low]
  at--;
  if ((*at & 0xffff0000) == 0xe28a0000) return slot(rotated(*at) + low); // add rd, pp, #high
  if ((*at & 0xffff0000) != 0xe08a0000) return -1;                       // add rd, pp, rd
  at--;
  if (fault == LOOKS_AT_THE_END) {
    // Dart's decoder of 2013, whose checks were assertions that a release build left out.
    return slot(imm16(end[-1]));
  }
  if ((*at & 0xfff00000) == 0xe3400000) { // movt
    if (fault != DROPS_MOVT) high = imm16(*at) << 16;
    at--;
  }
  if ((*at & 0xfff00000) != 0xe3000000) return -1; // movw
  return slot(high + imm16(*at) + low);
}

int decode(const word *end) { return decode_with(end, NONE); }
int decode_looking_at_the_end(const word *end) { return decode_with(end, LOOKS_AT_THE_END); }
int decode_dropping_movt(const word *end) { return decode_with(end, DROPS_MOVT); }
