package network

import "time"

const (
	// maxDescriptors bounds the sockets that the gate holds for one plugin: one for each socket that is not yet
	// connected, and each open question, and two more for each stand-in and each connection to a proxy.
	maxDescriptors = 8192
	// maxPerCall is how many of those one call can add.
	maxPerCall = 3
	// reservedDescriptors are left to the tracer, which shares the process, and to the gate's short reads in /proc.
	reservedDescriptors = 64

	// sweepInterval is how long the gate's copy may outlast a socket that the plugin closed unconnected.
	sweepInterval = 250 * time.Millisecond
	// findingLife is how long one search of /proc, which takes milliseconds, may tell who listens on a port.
	findingLife = time.Second
	// maxMessage bounds a datagram that the gate sends for the plugin. The kernel's default limit is lower.
	maxMessage = 256 << 10
	// maxParts is the kernel's limit on the buffers of one message.
	maxParts = 1024
	// backlogInterval is the time between attempts at a unix socket whose backlog is full. No event tells of room.
	backlogInterval = 10 * time.Millisecond

	// divertWait is how long a connect waits to learn whether the proxy or name server behind it is up. One that is
	// down and near then refuses the connect itself, so that the client tries the next address.
	divertWait = 100 * time.Millisecond
	// loopbackTimeout ends the wait for a connection from the gate to itself, whose packets a firewall may drop.
	loopbackTimeout = 5 * time.Second
	// questionTimeout ends the wait for a name server. No resolver waits longer.
	questionTimeout = 30 * time.Second
)

const (
	// maxLearned bounds the addresses, aliases and names that are kept for one plugin. A provider that manages
	// thousands of S3 buckets learns some tens of thousands.
	maxLearned = 1 << 18
	// maxDatagram is the size of the longest question or answer over UDP. Resolvers ask for no more.
	maxDatagram = 4096
	// maxServiceLabels is how many labels such as _ldap._tcp may stand before a listed name.
	maxServiceLabels = 2
)

const (
	// maxHead is the size of the longest head of a request or a response. Squid's limit is the same.
	maxHead = 64 << 10
	// maxPipelined is how many requests may await their responses. Later ones wait their turn.
	maxPipelined = 64
)
