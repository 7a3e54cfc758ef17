//! `catalog.keys`, which encrypt pairs' settings with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use centrifuge_storage::{Result, StorageError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const HOW_TO_MAKE: &str = "make one with `openssl rand -base64 32`";

#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    bytes: [u8; 32],
    id: KeyId,
}

/// The start of a key's SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct KeyId(u32);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sealed {
    pub key: KeyId,
    /// The nonce, the ciphertext and the tag, in base64.
    data: String,
}

impl Key {
    /// The error does not repeat the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('=');
        let bytes = STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text)).unwrap_or_default();
        let bytes: [u8; 32] = bytes.try_into().map_err(|_| format!("a key is 32 bytes in base64; {HOW_TO_MAKE}"))?;
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(bytes).into();
        Ok(Self { bytes, id: KeyId(u32::from_be_bytes([a, b, c, d])) })
    }

    /// A new one, as `parse` reads it.
    pub fn generate() -> String {
        STANDARD.encode(rand::random::<[u8; 32]>())
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.bytes).expect("the key has the cipher's length"))
    }
}

/// The first key encrypts, and any decrypts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring(pub Vec<Key>);

impl Keyring {
    pub(super) fn has(&self, id: KeyId) -> bool {
        self.0.iter().any(|key| key.id == id)
    }

    /// The keys to work with once `given` replaces these. One that `is_used` is kept. It stays first if the new first key
    /// comes in the same step, because that may be a mistake, and no other process may have it.
    pub(super) fn followed_by(&self, given: &Self, is_used: impl Fn(KeyId) -> bool) -> Self {
        let kept = Vec::from_iter(self.0.iter().filter(|key| !given.has(key.id) && is_used(key.id)).cloned());
        let is_prepared = given.0.first().is_some_and(|first| self.has(first.id));
        Self(if is_prepared { [&given.0[..], &kept].concat() } else { [&kept[..], &given.0].concat() })
    }

    /// Whether this has the key, and would not encrypt with it.
    pub(super) fn is_older(&self, id: KeyId) -> bool {
        self.0.iter().position(|key| key.id == id).is_some_and(|place| place > 0)
    }

    /// The result opens only under the same `name`, so one pair's secrets cannot be passed off as another's.
    pub(super) fn seal(&self, name: &str, mut text: Vec<u8>) -> Result<Sealed> {
        let lacking =
            || StorageError::Invalid(format!("pairs are encrypted, so they need catalog.keys; {HOW_TO_MAKE}"));
        let (key, nonce) = (self.0.first().ok_or_else(lacking)?, rand::random::<[u8; NONCE_LEN]>());
        let sealed =
            key.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut text);
        sealed.map_err(|_| StorageError::Invalid("cannot encrypt a pair's settings".into()))?;
        Ok(Sealed { key: key.id, data: STANDARD_NO_PAD.encode([&nonce[..], &text].concat()) })
    }

    pub(super) fn open(&self, name: &str, sealed: &Sealed) -> Result<Vec<u8>> {
        let lacking =
            || StorageError::Damaged("the pair's settings are encrypted with a key that catalog.keys lacks".into());
        let key = self.0.iter().find(|key| key.id == sealed.key).ok_or_else(lacking)?;
        let open = || {
            let mut data = STANDARD_NO_PAD.decode(&sealed.data).ok()?;
            let (nonce, text) = data.split_first_chunk_mut::<NONCE_LEN>()?;
            Some(key.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), text).ok()?.to_vec())
        };
        open().ok_or_else(|| StorageError::Damaged("the pair's settings are damaged in the catalog".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_dropped_while_in_use_is_kept() {
        let [old, new] = [(); 2].map(|()| Key::parse(&Key::generate()).unwrap());
        let ring = |keys: &[&Key]| Keyring(keys.iter().copied().cloned().collect());
        let after = |before: &[&Key], is_used| ring(before).followed_by(&ring(&[&new]), |_| is_used);
        assert!(after(&[&old, &new], true) == ring(&[&new, &old]));
        assert!(after(&[&old], true) == ring(&[&old, &new]));
        assert!(after(&[&new, &old], false) == ring(&[&new]));
    }

    #[test]
    fn a_sealed_text_opens_only_with_its_key_and_under_its_name() {
        let [old, new] = [(); 2].map(|()| Key::parse(&Key::generate()).unwrap());
        let sealed = Keyring(vec![old.clone()]).seal("a", b"secret".to_vec()).unwrap();
        let both = Keyring(vec![new.clone(), old]);
        assert_eq!(both.open("a", &sealed).unwrap(), b"secret");
        assert!(both.is_older(sealed.key) && !both.is_older(both.seal("a", Vec::new()).unwrap().key));
        assert!(matches!(both.open("b", &sealed), Err(StorageError::Damaged(_))));
        assert!(Keyring(vec![new]).open("a", &sealed).unwrap_err().to_string().contains("catalog.keys lacks"));
        assert!(Keyring::default().seal("a", Vec::new()).is_err() && Key::parse("c2hvcnQ=").is_err());
    }
}
