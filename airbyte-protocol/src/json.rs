//! Records stay text on their way through, and are only checked.

use jiter::Jiter;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// For `deserialize_with`: a value's own text.
pub fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de str, D::Error> {
    <&RawValue>::deserialize(deserializer).map(RawValue::get)
}

/// Whether the text is one object and no more. It is twice as fast as serde, and refuses a little that serde takes: a
/// lone surrogate, or 200 levels of nesting.
pub fn is_surely_object(text: &str) -> bool {
    let mut json = Jiter::new(text.as_bytes());
    text.starts_with('{') && json.next_skip().is_ok() && json.current_index() == text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_surely_an_object_is_one_to_serde() {
        let whole = r#"{"a":[-1.5e+3,0,true,null,{}],"é\n":"\u00e9\ud83d\ude00 long enough for a vector","":false}"#;
        let pieces = ["", " ", "\t", "\u{1}", "\"", "\\", ",", ":", "{", "}", "[", "]", "0", "-", ".", "e", "u", "NaN"];
        let (mut rng, mut objects) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut letters: Vec<_> = whole.chars().collect();
            for _ in 0..rng.usize(1..3) {
                let at = rng.usize(..letters.len());
                letters.splice(at..at + rng.usize(..2), pieces[rng.usize(..pieces.len())].chars());
            }
            let text = String::from_iter(letters);
            if is_surely_object(&text) {
                objects += 1;
                assert_eq!(serde_json::from_str::<&RawValue>(&text).map(RawValue::get).ok(), Some(&*text));
            }
        }
        assert!((1_000..19_000).contains(&objects), "{objects}");
    }
}
