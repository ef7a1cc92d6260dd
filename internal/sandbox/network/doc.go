// Package network holds, in the folders below it, what enforces a rule's connect. Start with gate, which answers a
// plugin's socket calls. names decides which DNS questions leave, proxy checks requests to the user's own proxy, and
// destination is a rule's entries.
//
// # Lookups
//
// These need no entry of their own: a listed name with a search domain added, or with _service._tcp before it; the
// target of its CNAME; the machine's own name; and the name of an address that is loopback, listed or learned. So do
// the names that a resolver tries on its way to a listed one, such as db.staging.test before db.prod.test. If one of
// those exists, the resolver gets its true answer, and the connection is a denial. The target of an SRV record needs an
// entry. Anything but a question, such as a DNS update, needs "*". The sockets of nscd and systemd-resolved stay closed
// without "*", so the C library falls back on DNS.
//
// # Limits
//
// docs/isolation.md has the common ones. These are rare:
//   - Under an entry such as *.example.com, questions can carry data to that domain's name servers. If it is a search
//     domain, they can also reach those of the other search domains, and a single label reaches the root servers.
//   - A name in /etc/hosts is known only by its address, so a denial or a draft gives that address's first name.
//   - If a name server is down, a resolver that uses read or recv, as Go's does, gets ECONNRESET for ECONNREFUSED.
//   - Under "*", UDP and ICMP also reach loopback and link-local addresses.
//   - A pair of unix datagram sockets is of the type SOCK_SEQPACKET, so each end notices when the other is closed.
//   - Other unix datagrams pass through shim. One from a bound socket, or with descriptors, is a denial.
//   - A socket for MPTCP is one for TCP.
//   - Source routes, IP_HDRINCL and a blocking MSG_FASTOPEN are denials that no entry allows. So is any socket but a
//     unix or netlink one, TCP, UDP or ICMP.
//   - A proxy resolves names itself. shim knows only the usual names of loopback and metadata addresses.
//   - A connection to an http:// proxy, or to a name server over TCP, passes through shim, so bind and socket options
//     apply only that far. A proxy that takes over 100 ms to refuse shows as a reset. Its password is sent as Basic.
//     A request that is ambiguous, or has a head of over 64 KiB, closes the connection.
//   - If the URL of another kind of proxy holds a password, its variable is a denial until env lists it.
//   - A socket that is closed before it is connected keeps its port from other programs for up to 250 ms.
//   - A server on a unix socket sees the supervisor's pid as its client's.
//   - A signal can give EINTR to a blocking recvfrom, recvmsg or sendmsg that would not have had to wait.
//   - An offline plugin that needs the gate has no loopback where pidfd_getfd is refused.
//
// # Without connect
//
// Other processes' abstract sockets are denials, and so are root's packet sockets and its raw ones, except for ICMP.
// Below Landlock 9, and for a plugin that calls its host, the gate also closes socket files. The limits on unix
// datagrams then apply, and a 32-bit program's socket is a denial.
package network
