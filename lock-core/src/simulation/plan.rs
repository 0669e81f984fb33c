//! What a seed decides before its run: the server, the clients, their calls and the faults.

use super::call::Call;
use super::chance::{percent, pick, up_to};
use super::executor::ClientId;
use super::faults::{Fault, Incident, MessageFaults};
use super::time::Millis;
use super::workload::Workload;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) backend: Backend,
    /// Whether the server can do several things in one call, such as take a lock and read a record.
    pub(crate) combines_calls: bool,
    pub(crate) lease: Millis,
    pub(crate) io_timeout: Millis,
    /// The longest that a message takes when nothing is wrong.
    pub(crate) latency: Millis,
    pub(crate) message_faults: MessageFaults,
    pub(crate) incidents: Vec<Incident>,
    /// Every incident is over by then, and no later message meets a fault.
    pub(crate) faults_end: Millis,
    pub(crate) clients: Vec<ClientPlan>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Leases { has_queue: bool },
    Connections(Connections),
    Documents(Documents),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Documents {
    pub(crate) can_delete: bool,
    pub(crate) can_watch: bool,
    pub(crate) clock_step: Millis,
    /// How many milliseconds the store's clock counts in a hundred.
    pub(crate) clock_rate: u64,
}

impl Documents {
    /// What the store's clock shows at `time`.
    pub(crate) fn clock(self, time: Millis) -> Millis {
        time * self.clock_rate / 100 / self.clock_step * self.clock_step
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Connections {
    pub(crate) locks_per_connection: usize,
    pub(crate) batch_size: usize,
    pub(crate) longest_wait: Millis,
    /// Whether the server ends a session that has been silent for a lease.
    pub(crate) has_timer: bool,
    /// Whether a client learns at once that its session has ended.
    pub(crate) reports_breaks: bool,
    pub(crate) max_connections: usize,
    pub(crate) max_locks: usize,
    pub(crate) prefers_own_connections: bool,
    /// How many connections the server lets one client have.
    pub(crate) server_limit: usize,
}

#[derive(Debug)]
pub(crate) struct ClientPlan {
    /// How long this client's lease is by the server's clock.
    pub(crate) lease_on_server: Millis,
    /// Each task makes its calls one after another.
    pub(crate) tasks: Vec<Vec<Call>>,
    pub(crate) closes_at: Option<Millis>,
    /// For how long it first drains.
    pub(crate) drains_for: Option<Millis>,
}

impl Plan {
    pub(crate) fn random() -> Self {
        let lease = pick(&[200, 300, 600]);
        let clients = pick(&[1, 2, 2, 3, 3]);
        let incidents = if percent(50) { Incident::some(clients, lease) } else { Vec::new() };
        let mut plan = Self {
            backend: Backend::random(lease),
            combines_calls: percent(70),
            lease,
            io_timeout: pick(&[lease / 3, lease, 2 * lease]).max(100),
            latency: pick(&[0, 1, 2]),
            message_faults: if percent(45) { MessageFaults::random() } else { Default::default() },
            faults_end: incidents.iter().map(|it| it.at + it.lasts).fold(4 * lease, Millis::max),
            incidents,
            clients: Vec::new(),
        };
        plan.add_clients(clients);
        plan
    }

    fn add_clients(&mut self, count: usize) {
        let (workload, lease) = (Workload::random(self.lease), self.lease);
        let (most_tasks, most_calls) = pick(&[(1, 8), (3, 4), (3, 4), (6, 2)]);
        let mut ids = 0..;
        for client in 0..count {
            let mut call = || workload.call(ids.next().unwrap(), client);
            let mut task = || (0..fastrand::usize(1..=most_calls)).map(|_| call()).collect();
            let mut tasks: Vec<_> = (0..fastrand::usize(1..=most_tasks)).map(|_| task()).collect();
            // This one shows that the faults have left the client in working order.
            tasks.push(vec![Call { pause: self.recovered(), cancel: None, ..call() }]);
            self.clients.push(ClientPlan {
                lease_on_server: pick(&[98, 98, 100, 102]) * lease / 100,
                tasks,
                closes_at: percent(15).then(|| up_to(3 * lease)),
                drains_for: percent(40).then(|| up_to(6 * lease)),
            });
        }
    }

    /// The longest that a fault holds one message up.
    pub(crate) fn longest_delay(&self) -> Millis {
        self.lease.max(self.io_timeout) * 3 / 2
    }

    /// By when nothing that a fault has caused is left.
    pub(crate) fn recovered(&self) -> Millis {
        if !self.has_faults() {
            return 0;
        }
        let steps = if let Backend::Documents(it) = self.backend { 2 * it.clock_step } else { 0 };
        self.faults_end + self.longest_delay() + 2 * (self.lease + self.io_timeout) + steps
    }

    /// The longest pause of a waiter that polls.
    pub(crate) fn poll_period(&self) -> Millis {
        if matches!(self.backend, Backend::Documents(_)) { self.lease / 4 } else { 100 }
    }

    /// Long enough for the few round trips that any one step takes when nothing is wrong.
    pub(crate) fn slack(&self) -> Millis {
        // Logins are spaced out after a refusal.
        let logins = if self.backend.has_small_server() { self.io_timeout / 2 } else { 0 };
        // A write takes a read too, and both are repeated after a pause if another write came first.
        // Two such pauses take up to 6 ms, whatever the latency.
        let races =
            if matches!(self.backend, Backend::Documents(_)) { 6 + 30 * self.latency } else { 0 };
        2 + 20 * self.latency + logins + races
    }

    pub(crate) fn has_faults(&self) -> bool {
        self.has_message_faults() || !self.incidents.is_empty()
    }

    fn has_message_faults(&self) -> bool {
        self.message_faults != MessageFaults::default()
    }

    pub(crate) fn incidents_of(&self, client: ClientId) -> impl Iterator<Item = &Incident> {
        let all = self.incidents.iter();
        all.filter(move |incident| incident.client == client || incident.fault == Fault::Restart)
    }

    pub(crate) fn suffers(&self, client: ClientId, fault: Fault) -> bool {
        self.incidents_of(client).any(|incident| incident.fault == fault)
    }

    /// When a `fault` that the client suffers at `time` ends.
    pub(crate) fn end_of(&self, client: ClientId, fault: Fault, time: Millis) -> Option<Millis> {
        let begun = self.incidents_of(client).filter(|it| it.fault == fault && it.at <= time);
        begun.map(|incident| incident.at + incident.lasts).filter(|&end| time < end).max()
    }

    /// Whether the client always runs, and the server always answers it promptly.
    pub(crate) fn is_connected(&self, client: ClientId) -> bool {
        !self.has_message_faults() && self.incidents_of(client).all(|it| it.fault == Fault::Evict)
    }

    /// Whether no fault touches the client.
    pub(crate) fn is_undisturbed(&self, client: ClientId) -> bool {
        !self.has_message_faults() && self.incidents_of(client).next().is_none()
    }
}

impl Backend {
    fn random(lease: Millis) -> Self {
        if percent(30) {
            return Self::Documents(Documents {
                can_delete: percent(50),
                can_watch: percent(50),
                clock_step: pick(&[20, lease / 3, lease]),
                clock_rate: pick(&[98, 100, 102]),
            });
        }
        if percent(50) {
            return Self::Leases { has_queue: percent(70) };
        }
        let (max_connections, max_locks) =
            pick(&[(20, 100), (20, 100), (20, 100), (2, 100), (3, 100), (4, 100), (20, 2), (3, 3)]);
        let locks_per_connection = pick(&[1, 2, 100, 100]);
        Self::Connections(Connections {
            locks_per_connection,
            prefers_own_connections: percent(60),
            server_limit: if locks_per_connection > 1 {
                pick(&[1, 2, 3, 99, 99, 99, 99])
            } else {
                99
            },
            batch_size: pick(&[1, 8]),
            longest_wait: pick(&[lease / 2, 3 * lease]),
            has_timer: percent(70),
            reports_breaks: percent(30),
            max_connections,
            max_locks,
        })
    }

    /// Whether a client can run out of connections or locks.
    pub(crate) fn has_small_caps(self) -> bool {
        matches!(self, Self::Connections(it) if it.max_connections < 20 || it.max_locks < 100)
            || self.has_small_server()
    }

    /// Whether the server may refuse a login for lack of room.
    pub(crate) fn has_small_server(self) -> bool {
        matches!(self, Self::Connections(it) if it.server_limit < 20)
    }

    /// Whether every waiter gets a place in the server's queue.
    pub(crate) fn is_fair(self) -> bool {
        !matches!(self, Self::Leases { has_queue: false } | Self::Documents(_))
            && !self.has_small_caps()
    }
}
