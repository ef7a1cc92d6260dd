package variables

const (
	// maxProcessName is how much of a program's name the kernel keeps.
	maxProcessName = 15
	// A shorter name, such as PG or A_B, stands in any program by chance.
	minGuessedName = 5
	// searchBuffer is how much of a program is in memory at once.
	searchBuffer = 64 << 10
	// The usual bundle of all public authorities has 200 KiB.
	maxCertificateFile = 4 << 20
	// A directory of all public authorities has about 300 entries.
	maxCertificateFiles = 2000
)
