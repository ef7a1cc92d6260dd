package names

const (
	// maxLearned bounds the addresses, aliases and names that are kept for one plugin. A provider that manages
	// thousands of S3 buckets learns some tens of thousands.
	maxLearned = 1 << 18
	// MaxDatagram is the size of the longest question or answer over UDP. Resolvers ask for no more.
	MaxDatagram = 4096
	// maxServiceLabels is how many labels such as _ldap._tcp may stand before a listed name.
	maxServiceLabels = 2
)
