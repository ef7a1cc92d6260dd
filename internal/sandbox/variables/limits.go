package variables

const (
	// maxPlainWord is the longest word that a draft takes for a setting. Generated secrets are longer.
	maxPlainWord = 16
	// The usual bundle of all public authorities has 200 KiB.
	maxCertificateFile = 4 << 20
	// A directory of all public authorities has about 300 entries.
	maxCertificateFiles = 2000
)
