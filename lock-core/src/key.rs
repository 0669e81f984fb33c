//! How a name becomes a key. Clients of every version must agree on this, so it never changes.

mod kind;
mod text;

use std::cmp::Ordering;
use std::fmt::{self, Write as _};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

pub use self::kind::KeyKind;
use self::text::Text;
use crate::{Error, Result};

const MAX_NAME: usize = 4096;
const LABEL_PREFIX: usize = 24;

/// A checked name with its namespace and kind: `NAMESPACE:KIND:NAME`.
///
/// Keys are cheap to clone, and are ordered byte by byte.
#[derive(Clone)]
pub struct Key {
    text: Text,
    hash: u64,
    kind_at: u16,
    name_at: u16,
}

impl Key {
    /// The key of `name`, which must be 1 to 4,096 bytes without NUL.
    pub fn new(namespace: &str, kind: KeyKind, name: &str) -> Result<Self> {
        check_namespace(namespace)?;
        Self::in_checked_namespace(namespace, kind, name)
    }

    pub(crate) fn in_checked_namespace(namespace: &str, kind: KeyKind, name: &str) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::invalid("the name is empty; a name is 1 to 4,096 bytes"));
        }
        if name.len() > MAX_NAME {
            let length = name.len();
            let message = format!("the name is {length} bytes, over the limit of 4,096; hash it");
            return Err(Error::invalid(message).with_lock(name));
        }
        if name.contains('\0') {
            return Err(Error::invalid("the name contains NUL; encode it").with_lock(name));
        }
        Ok(Self::assemble(namespace, kind, name))
    }

    #[inline]
    fn assemble(namespace: &str, kind: KeyKind, name: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let infix = kind.infix();
        let (kind_at, name_at) =
            (namespace.len() as u16 + 1, (namespace.len() + infix.len()) as u16);
        let text = Text::concat([namespace, &infix, name]);
        let mut hasher = HASHER.build_hasher();
        hasher.write(text.as_bytes());
        Self { text, hash: hasher.finish(), kind_at, name_at }
    }

    /// Reads back what [`Self::as_str`] gives.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, rest) = text.split_once(':')?;
        let (kind, name) = rest.split_once(':')?;
        let kind = KeyKind::parse(kind.as_bytes())?;
        Self::new(namespace, kind, name).ok().filter(|key| key.as_str() == text)
    }

    pub(crate) fn with_kind(&self, kind: KeyKind) -> Self {
        Self::assemble(self.namespace(), kind, self.name())
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        self.text.as_str()
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        self.as_str().split(':').next().unwrap_or_default()
    }

    /// What the name is used for.
    #[inline]
    pub fn kind(&self) -> KeyKind {
        let text = &self.text.as_bytes()[self.kind_at.into()..usize::from(self.name_at) - 1];
        KeyKind::parse(text).expect("a key spells its kind")
    }

    /// The name as the user gave it.
    pub fn name(&self) -> &str {
        &self.as_str()[usize::from(self.name_at)..]
    }

    /// The SHA-256 of the whole key.
    pub fn sha256(&self) -> [u8; 32] {
        Sha256::digest(self.text.as_bytes()).into()
    }

    /// [`Self::sha256`] in lower-case hex.
    pub fn sha256_hex(&self) -> String {
        hex(&self.sha256())
    }

    /// A short ASCII stand-in, safe as a file or resource name: the name's first 24 bytes, each
    /// outside `[A-Za-z0-9._-]` as `_`, then `-`, then [`Self::sha256_hex`].
    pub fn label(&self) -> String {
        let name = self.name().as_bytes();
        format!("{}-{}", plain(&name[..name.len().min(LABEL_PREFIX)]), self.sha256_hex())
    }

    /// The name of a [raw](KeyKind::Raw) key, or else [`Self::label`]. It is for servers that know
    /// their locks by short names.
    pub fn resource(&self) -> String {
        if self.kind() == KeyKind::Raw { self.name().to_owned() } else { self.label() }
    }

    /// Whether `text` could be some key's [`Self::label`]. A server that grants a connection its own
    /// lock again must refuse such a raw key.
    pub fn is_label(text: &str) -> bool {
        Self::name_in_label(text).is_some_and(|name| text.len() == name.len() + 1 + 64)
    }

    pub(crate) fn name_in_label(label: &str) -> Option<&str> {
        let (name, digest) = label.rsplit_once('-')?;
        let is_name = (1..=LABEL_PREFIX).contains(&name.len()) && name.bytes().all(is_plain);
        let is_digest = digest.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_name && is_digest && label.len() >= 32 && digest.len() <= 64).then_some(name)
    }

    /// A hash for this process's own maps.
    pub(crate) fn local_hash(&self) -> u64 {
        self.hash
    }
}

pub(crate) fn check_namespace(text: &str) -> Result<()> {
    if (1..=64).contains(&text.len()) && text.bytes().all(is_plain) {
        return Ok(());
    }
    Err(Error::invalid("a namespace is 1 to 64 letters, digits, `.`, `_` and `-`"))
}

pub(crate) fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}

pub(crate) fn plain(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| if is_plain(byte) { char::from(byte) } else { '_' }).collect()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(bytes.len() * 2), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.text == other.text
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.as_bytes().cmp(other.text.as_bytes())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
