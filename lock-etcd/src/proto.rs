//! The parts of etcd's gRPC API that are used, with its field numbers.
//!
//! They are written out because `etcd-client` needs `protoc` in every build. On the wire a `oneof`
//! is the same as optional fields of which one is set.

use prost::Message;

/// A request, with its method and its response.
pub(crate) trait Call: Message + Send + Sync + 'static {
    const PATH: &'static str;
    type Response: Message + Default + Send + Sync + 'static;

    fn header(response: &Self::Response) -> &Header;
}

macro_rules! calls {
    ($($path:literal: $request:ident -> $response:ident,)+) => {$(
        impl Call for $request {
            const PATH: &'static str = concat!("/etcdserverpb.", $path);
            type Response = $response;

            fn header(response: &$response) -> &Header {
                &response.header
            }
        }
    )+};
}

calls! {
    "Auth/Authenticate": Authenticate -> Authenticated,
    "KV/Range": Range -> RangeResponse,
    "KV/Txn": Txn -> TxnResponse,
    "Lease/LeaseGrant": LeaseGrant -> LeaseResponse,
    "Lease/LeaseKeepAlive": LeaseKeepAlive -> LeaseResponse,
    "Maintenance/Status": Status -> StatusResponse,
    "Watch/Watch": Watch -> WatchResponse,
}

/// Declares messages, each field as `NUMBER name: Type = (prost's description)`.
macro_rules! messages {
    ($($message:ident { $($tag:literal $field:ident: $type:ty = ($($kind:tt)+),)* })+) => {$(
        #[derive(Clone, Message)]
        pub(crate) struct $message {
            $(#[prost($($kind)+, tag = $tag)] pub(crate) $field: $type,)*
        }
    )+};
}

messages! {
    Header {
        1 cluster_id: u64 = (uint64),
        4 raft_term: u64 = (uint64),
    }
    KeyValue {
        1 key: Vec<u8> = (bytes),
        2 create_revision: i64 = (int64),
        4 version: i64 = (int64),
        5 value: Vec<u8> = (bytes),
        6 lease: i64 = (int64),
    }
    Range {
        1 key: Vec<u8> = (bytes),
        2 range_end: Vec<u8> = (bytes),
        4 revision: i64 = (int64),
    }
    RangeResponse {
        1 header: Header = (message, required),
        2 kvs: Vec<KeyValue> = (message, repeated),
    }
    Put {
        1 key: Vec<u8> = (bytes),
        2 value: Vec<u8> = (bytes),
        3 lease: i64 = (int64),
        6 ignore_lease: bool = (bool),
    }
    Delete {
        1 key: Vec<u8> = (bytes),
    }
    Op {
        1 range: Option<Range> = (message, optional),
        2 put: Option<Put> = (message, optional),
        3 delete: Option<Delete> = (message, optional),
    }
    OpResponse {
        1 range: Option<RangeResponse> = (message, optional),
    }
    Compare {
        1 relation: i32 = (int32),
        2 target: i32 = (int32),
        3 key: Vec<u8> = (bytes),
        6 mod_revision: Option<i64> = (int64, optional),
        7 value: Option<Vec<u8>> = (bytes, optional),
        8 lease: Option<i64> = (int64, optional),
        64 range_end: Vec<u8> = (bytes),
    }
    Txn {
        1 compare: Vec<Compare> = (message, repeated),
        2 success: Vec<Op> = (message, repeated),
        3 failure: Vec<Op> = (message, repeated),
    }
    TxnResponse {
        1 header: Header = (message, required),
        2 succeeded: bool = (bool),
        3 responses: Vec<OpResponse> = (message, repeated),
    }
    LeaseGrant {
        1 ttl: i64 = (int64),
        2 id: i64 = (int64),
    }
    LeaseKeepAlive {
        1 id: i64 = (int64),
    }
    LeaseResponse {
        1 header: Header = (message, required),
        2 id: i64 = (int64),
        3 ttl: i64 = (int64),
    }
    // A request to create a watch has a range's first two fields. Its `revision` must stay 0.
    Watch {
        1 create: Range = (message, required),
    }
    WatchResponse {
        1 header: Header = (message, required),
        4 canceled: bool = (bool),
    }
    Authenticate {
        1 name: String = (string),
        2 password: String = (string),
    }
    Authenticated {
        1 header: Header = (message, required),
        2 token: String = (string),
    }
    Status {}
    StatusResponse {
        1 header: Header = (message, required),
        2 version: String = (string),
        8 errors: Vec<String> = (string, repeated),
    }
}

impl Range {
    pub(crate) fn key(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Every key that begins with `prefix`, which is not empty.
    pub(crate) fn prefix(prefix: &str) -> Self {
        let mut range_end = prefix.as_bytes().to_vec();
        // No byte of UTF-8 is 255.
        range_end[prefix.len() - 1] += 1;
        Self { range_end, ..Self::key(prefix) }
    }
}

impl Op {
    pub(crate) fn get(range: Range) -> Self {
        Self { range: Some(range), ..Self::default() }
    }

    /// With `None` the key keeps its lease, and with zero it has none.
    pub(crate) fn put(key: &str, value: &str, lease: Option<i64>) -> Self {
        let (ignore_lease, lease) = (lease.is_none(), lease.unwrap_or(0));
        let put = Put { key: key.into(), value: value.into(), lease, ignore_lease };
        Self { put: Some(put), ..Self::default() }
    }

    pub(crate) fn delete(key: impl Into<Vec<u8>>) -> Self {
        Self { delete: Some(Delete { key: key.into() }), ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Relation {
    Equal = 0,
    Greater = 1,
    Less = 2,
}

impl Compare {
    /// That every key in `range` was last written at `revision`.
    pub(crate) fn written_at(Range { key, range_end, .. }: Range, revision: i64) -> Self {
        Self { target: 2, key, range_end, mod_revision: Some(revision), ..Self::default() }
    }

    pub(crate) fn absent(range: Range) -> Self {
        Self::written_at(range, 0)
    }

    /// It is false of a key that is absent.
    pub(crate) fn value_is(key: impl Into<Vec<u8>>, relation: Relation, value: &[u8]) -> Self {
        let (key, relation, value) = (key.into(), relation as i32, Some(value.into()));
        Self { target: 3, key, relation, value, ..Self::default() }
    }

    pub(crate) fn lease_below(key: &str, lease: i64) -> Self {
        let (relation, lease) = (Relation::Less as i32, Some(lease));
        Self { target: 4, key: key.into(), relation, lease, ..Self::default() }
    }
}

impl Txn {
    pub(crate) fn when(compare: impl Into<Vec<Compare>>, success: impl Into<Vec<Op>>) -> Self {
        Self { compare: compare.into(), success: success.into(), failure: Vec::new() }
    }

    pub(crate) fn or_get(self, key: &str) -> Self {
        Self { failure: vec![Op::get(Range::key(key))], ..self }
    }
}

impl TxnResponse {
    /// What each of its reads found.
    pub(crate) fn reads(self) -> impl Iterator<Item = Vec<KeyValue>> {
        self.responses.into_iter().filter_map(|response| Some(response.range?.kvs))
    }
}
