//! Numbers to text and back, as OCaml's runtime has C do it.

/// Widths and precisions past this are no format of ours.
const MAX_WIDTH: usize = 10_000;

/// One `printf` conversion: `%`, flags, width, `.precision`, a letter.
pub(super) struct Conversion<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

impl<'a> Conversion<'a> {
    pub fn parse(format: &'a [u8]) -> Option<Self> {
        let mut text = str::from_utf8(format).ok()?.strip_prefix('%')?.chars();
        let letter = text.next_back()?;
        let text = text.as_str().trim_end_matches(['l', 'L', 'n']);
        let sizes = text.trim_start_matches(['-', '+', ' ', '#', '0']);
        let size = |digits: &str| match digits {
            "" => Some(0),
            _ => digits.parse().ok().filter(|&size| size <= MAX_WIDTH),
        };
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (size(width)?, Some(size(precision)?)),
            None => (size(sizes)?, None),
        };
        Some(Conversion { flags: &text[..text.len() - sizes.len()], width, precision, letter })
    }

    /// `value` is a signed integer of `bits` bits.
    pub fn integer(&self, value: i64, bits: u32) -> Option<String> {
        let unsigned = value as u64 & u64::MAX >> (64 - bits);
        let marked = |mark| {
            if self.flags.contains('#') && value != 0 { mark } else { "" }
        };
        let (prefix, digits) = match self.letter {
            'd' | 'i' => (self.sign(value < 0), value.unsigned_abs().to_string()),
            'u' => ("", unsigned.to_string()),
            'x' => (marked("0x"), format!("{unsigned:x}")),
            'X' => (marked("0X"), format!("{unsigned:X}")),
            'o' => (marked("0"), format!("{unsigned:o}")),
            _ => return None,
        };
        let digits = format!("{digits:0>0$}", self.precision.unwrap_or(0));
        Some(self.pad(prefix, &digits, self.precision.is_none()))
    }

    pub fn float(&self, value: f64) -> Option<String> {
        let (magnitude, precision) = (value.abs(), self.precision.unwrap_or(6));
        let scientific = |precision: usize| {
            let text = format!("{magnitude:.precision$e}");
            let (digits, exponent) = text.split_once('e')?;
            Some((digits.to_owned(), exponent.parse::<isize>().ok()?))
        };
        let (digits, exponent) = match self.letter.to_ascii_lowercase() {
            _ if !value.is_finite() => (magnitude.to_string().to_lowercase(), None),
            'f' => (format!("{magnitude:.precision$}"), None),
            'e' => scientific(precision).map(|(digits, exponent)| (digits, Some(exponent)))?,
            'g' => {
                let after_first = precision.saturating_sub(1);
                let (digits, exponent) = scientific(after_first)?;
                match after_first.checked_add_signed(-exponent) {
                    Some(places) if exponent >= -4 => (self.trim(format!("{magnitude:.places$}")), None),
                    _ => (self.trim(digits), Some(exponent)),
                }
            }
            _ => return None,
        };
        let mut text = digits + &exponent.map_or(String::new(), |power| format!("e{power:+03}"));
        if self.letter.is_ascii_uppercase() {
            text.make_ascii_uppercase();
        }
        Some(self.pad(self.sign(value.is_sign_negative()), &text, value.is_finite()))
    }

    fn trim(&self, digits: String) -> String {
        if self.flags.contains('#') || !digits.contains('.') {
            return digits;
        }
        digits.trim_end_matches('0').trim_end_matches('.').to_owned()
    }

    fn sign(&self, negative: bool) -> &'static str {
        let asked = ["+", " "].into_iter().find(|&sign| self.flags.contains(sign));
        if negative { "-" } else { asked.unwrap_or("") }
    }

    fn pad(&self, prefix: &str, digits: &str, takes_zeros: bool) -> String {
        let room = self.width.saturating_sub(prefix.len() + digits.len());
        if self.flags.contains('-') {
            [prefix, digits, &" ".repeat(room)].concat()
        } else if self.flags.contains('0') && takes_zeros {
            [prefix, &"0".repeat(room), digits].concat()
        } else {
            [&" ".repeat(room), prefix, digits].concat()
        }
    }
}

/// An integer of `bits` bits. Only plain decimals must fit as signed numbers; the rest wrap.
pub(super) fn parse_integer(text: &[u8], bits: u32) -> Option<i64> {
    let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let negative = text.starts_with('-');
    let text = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let all_ones = u64::MAX >> (64 - bits);
    let (digits, radix, largest) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16, all_ones),
        Some(("0o", digits)) => (digits, 8, all_ones),
        Some(("0b", digits)) => (digits, 2, all_ones),
        Some(("0u", digits)) => (digits, 10, all_ones),
        _ => (text, 10, all_ones / 2 + u64::from(negative)),
    };
    digits.chars().next()?.to_digit(radix)?;
    let magnitude = u64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    let value = if negative { magnitude.wrapping_neg() } else { magnitude };
    (magnitude <= largest).then_some((value << (64 - bits)) as i64 >> (64 - bits))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("%d", -12, "-12")]
    #[case("%+05d", 12, "+0012")]
    #[case("%-5.3ld", 7, "007  ")]
    #[case("%#x", -1, "0x7fffffff")]
    fn integers_print_as_in_c(#[case] format: &str, #[case] value: i64, #[case] text: &str) {
        let conversion = Conversion::parse(format.as_bytes()).unwrap();
        assert_eq!(conversion.integer(value, 31).unwrap(), text);
    }

    #[rstest]
    #[case("%.12g", 100.0, "100")]
    #[case("%g", 0.0001, "0.0001")]
    #[case("%g", 0.00001, "1e-05")]
    #[case("%G", 999_999.5, "1E+06")]
    #[case("%08.2f", -1.5, "-0001.50")]
    #[case("%.1e", 0.0, "0.0e+00")]
    #[case("%05f", f64::INFINITY, "  inf")]
    fn floats_print_as_in_c(#[case] format: &str, #[case] value: f64, #[case] text: &str) {
        let conversion = Conversion::parse(format.as_bytes()).unwrap();
        assert_eq!(conversion.float(value).unwrap(), text);
    }

    #[rstest]
    #[case("-1_073_741_824", Some(-1 << 30))]
    #[case("1073741824", None)]
    #[case("0x7FFFFFFF", Some(-1))]
    #[case("_1", None)]
    #[case("--1", None)]
    #[case("", None)]
    fn integers_parse_as_in_ocaml(#[case] text: &str, #[case] value: Option<i64>) {
        assert_eq!(parse_integer(text.as_bytes(), 31), value);
    }
}
