package confine

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// The base is what any program needs, and no secret. It is neither all of /etc
// nor all of /usr, where containers keep their applications.
var (
	baseReadable = []string{
		// Programs and libraries.
		"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store",
		"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/share",
		"/usr/local/bin", "/usr/local/sbin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec", "/usr/local/share",
		"/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/ld-musl-x86_64.path", "/etc/ld-musl-aarch64.path",
		// Certificates, without the directories of private keys beside them.
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates",
		"/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/pki/ca-trust", "/etc/crypto-policies", "/var/lib/ca-certificates",
		// Settings of common programs. git does not run if it can't read its own.
		"/etc/gitconfig", "/etc/gitattributes", "/etc/gnutls/config", "/etc/locale.alias",
		// Names of machines, services and users.
		"/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/nsswitch.conf", "/etc/gai.conf",
		"/etc/services", "/etc/protocols", "/etc/passwd", "/etc/group",
		"/run/systemd/resolve", "/run/resolvconf", // where resolv.conf is replaced in mid-run
		// The time zone, and what runtimes read to size themselves.
		"/etc/localtime", "/etc/timezone", "/etc/os-release", "/etc/mime.types",
		"/proc", "/sys/fs/cgroup", "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
	}
	baseDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}
)

// ResolverSockets look names up for a plugin that has a network.
var ResolverSockets = []string{"/var/run/nscd/socket", "/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"}

// InBase reports whether every confined program may read, or write, the file with this real path.
func InBase(path string, write bool) bool {
	return slices.Contains(baseDevices, path) || !write && paths.Covers(RealBase(), "", path)
}

// RealBase returns the real paths of what every confined program may read.
var RealBase = sync.OnceValue(func() (resolved []string) {
	for _, path := range baseReadable {
		if realPath, err := filepath.EvalSymlinks(path); err == nil {
			resolved = append(resolved, realPath)
		}
	}
	return resolved
})
