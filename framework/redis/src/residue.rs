//! What commands leave behind in a session that its next borrower would not expect.

/// Commands after which a session is never again as it was made, or that have several replies.
const LASTING: &[&str] = &[
    "AUTH",
    "HELLO",
    "MONITOR",
    "PSUBSCRIBE",
    "PUNSUBSCRIBE",
    "QUIT",
    "RESET",
    "SELECT",
    "SSUBSCRIBE",
    "SUBSCRIBE",
    "SUNSUBSCRIBE",
    "UNSUBSCRIBE",
];

#[derive(Default)]
pub(crate) struct Residue {
    is_watching: bool,
    is_queueing: bool,
    is_lasting: bool,
}

impl Residue {
    pub fn is_empty(&self) -> bool {
        !(self.is_watching || self.is_queueing || self.is_lasting)
    }

    /// A reply may still come, and would be taken for the next command's.
    pub fn note_unread_reply(&mut self) {
        self.is_lasting = true;
    }

    /// Takes commands as they go on the wire.
    pub fn note(&mut self, mut packed: &[u8]) {
        while !packed.is_empty() {
            let Some([name, second]) = take_command(&mut packed) else {
                self.is_lasting = true;
                return;
            };
            let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
            if is("EXEC") || is("DISCARD") {
                self.is_watching &= !self.is_queueing;
                self.is_queueing = false;
            }
            self.is_watching = (self.is_watching || is("WATCH")) && !is("UNWATCH");
            self.is_queueing |= is("MULTI");
            self.is_lasting |= LASTING.iter().copied().any(is);
            self.is_lasting |= is("CLIENT") && second.eq_ignore_ascii_case(b"REPLY");
        }
    }
}

/// Returns its first two words.
fn take_command<'a>(packed: &mut &'a [u8]) -> Option<[&'a [u8]; 2]> {
    let mut words = [&[][..]; 2];
    for index in 0..take_number(packed, b'*')? {
        let length = take_number(packed, b'$')?;
        let (word, rest) = packed.split_at_checked(length)?;
        *packed = rest.strip_prefix(b"\r\n")?;
        if let Some(slot) = words.get_mut(index) {
            *slot = word;
        }
    }
    Some(words)
}

fn take_number(packed: &mut &[u8], mark: u8) -> Option<usize> {
    let line = packed.strip_prefix(&[mark])?;
    let (digits, rest) = line.split_at(line.iter().position(|&byte| byte == b'\r')?);
    *packed = rest.strip_prefix(b"\r\n")?;
    str::from_utf8(digits).ok()?.parse().ok()
}
