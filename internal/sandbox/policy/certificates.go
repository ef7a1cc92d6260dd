package policy

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

const (
	maxCertificateFile  = 4 << 20 // the usual bundle of all public authorities has 200 KiB
	maxCertificateFiles = 2000    // a directory of them has about 300 entries
)

// certificateVariables name the authorities that a client trusts. Each has a file or a directory, or a list of them.
var certificateVariables = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
	"GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "AWS_CA_BUNDLE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "HTTPLIB2_CA_CERTS",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// IsCertVariable reports whether key says which authorities to trust.
func IsCertVariable(key string) bool { return slices.Contains(certificateVariables, key) }

// Certificates returns the real paths that a client needs to read the file or directory with this real path.
// It returns none unless only certificates are there: a variable that names HOME, or a link that a plugin has
// pointed at a key, must open nothing.
func Certificates(top string) (needed []string) {
	needed, count := []string{top}, 0
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if count++; err != nil || count > maxCertificateFiles {
			return fs.ErrInvalid
		}
		target, err := paths.RealPath(path)
		if entry.IsDir() || os.IsNotExist(err) || isWithin(top, path, target) {
			return nil
		} else if !holdsOnlyCertificates(target) {
			return fs.ErrInvalid
		}
		if !paths.Contains(top, target) {
			needed = append(needed, target)
		}
		return nil
	})
	if err != nil {
		return nil
	}
	return needed
}

// isWithin reports whether path is a link to something else in top, which the walk comes to by itself.
func isWithin(top, path, target string) bool { return target != path && paths.Contains(top, target) }

func holdsOnlyCertificates(file string) bool {
	text, err := paths.ReadStart(file, maxCertificateFile)
	return err == nil && len(text) < maxCertificateFile && !bytes.Contains(text, []byte("PRIVATE KEY")) &&
		(len(text) == 0 || bytes.Contains(text, []byte("CERTIFICATE-----")))
}
