//! Unguessable values from one seed, so that a simulation can repeat them.

pub(super) struct Entropy {
    seed: [u8; 32],
    counter: u64,
}

impl Entropy {
    pub fn new(seed: [u8; 32]) -> Self {
        Entropy { seed, counter: 0 }
    }

    pub fn next(&mut self) -> [u8; 32] {
        self.counter += 1;
        hmac_sha256::HMAC::mac(self.counter.to_le_bytes(), self.seed)
    }

    /// 128 bits as hexadecimal digits.
    pub fn token(&mut self) -> String {
        crate::wire::text::to_hex(&self.next()[..16])
    }
}

/// Takes the same time wherever the two differ.
pub(super) fn same_secret(given: &[u8], expected: &[u8]) -> bool {
    let mut difference = u8::from(given.len() != expected.len());
    for (at, byte) in given.iter().enumerate() {
        let wanted = expected.get(at % expected.len().max(1)).copied().unwrap_or_default();
        difference = std::hint::black_box(difference | (byte ^ wanted));
    }
    difference == 0
}
