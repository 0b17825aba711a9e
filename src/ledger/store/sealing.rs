//! Keying the digests of what could be guessed, such as a call's arguments, before they reach a ledger or a push.

use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::account::Key;
use crate::plumbing::machine;

struct Seal {
    mac: Hmac<Sha256>,
    mark: u32,
}

static SEAL: LazyLock<Seal> = LazyLock::new(|| {
    let secret = machine::secret();
    let mac =
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("a key of any length will do");
    Seal { mark: bits_of(&mac, b"mark"), mac }
});

/// Under this machine's secret, which never leaves it. Doing it twice changes nothing.
pub fn sealed(digest: Key) -> Key {
    let sealed = Key::with_seal(SEAL.mark, bits_of(&SEAL.mac, &digest.0.to_be_bytes()));
    if sealed.seal() == digest.seal() { digest } else { sealed }
}

fn bits_of(mac: &Hmac<Sha256>, message: &[u8]) -> u32 {
    let code = mac.clone().chain_update(message).finalize().into_bytes();
    u32::from_be_bytes([code[0], code[1], code[2], code[3]])
}
