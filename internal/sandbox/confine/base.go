package confine

import (
	"os"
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
		"/usr/local/bin", "/usr/local/sbin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec",
		"/usr/local/share", "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/ld-musl-x86_64.path",
		"/etc/ld-musl-aarch64.path",
		// Certificates and ciphers, without the directories of private keys beside them.
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ca-certificates", "/etc/pki/tls/certs",
		"/etc/pki/ca-trust", "/var/lib/ca-certificates", "/etc/crypto-policies", "/var/lib/crypto-config",
		"/etc/ssl/openssl.cnf", "/etc/ssl/openssl.conf.d", "/etc/ssl/ct_log_list.cnf", "/etc/pki/tls/openssl.cnf",
		"/etc/pki/tls/openssl.d", "/etc/pki/tls/fips_local.cnf", "/etc/pki/tls/ct_log_list.cnf", "/etc/gnutls/config",
		"/etc/gcrypt",
		// Settings of curl's libraries and of ssh, without the keys and keytabs beside them.
		"/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf", "/etc/krb5.conf", "/etc/krb5.conf.d", "/etc/gss",
		"/etc/libssh/libssh_client.config", "/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d", "/etc/ssh/ssh_known_hosts",
		// Settings of other common programs. git does not run if it can't read its own.
		"/etc/gitconfig", "/etc/gitattributes", "/etc/perl/Net", "/etc/perl/XML", "/etc/postgresql-common/user_clusters",
		"/etc/locale.alias", "/etc/terminfo", "/etc/inputrc", "/etc/magic", "/etc/selinux/config",
		"/etc/mime.types", "/etc/apache2/mime.types", "/etc/httpd/conf/mime.types",
		// Names of machines, services and users.
		"/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/hostname", "/etc/nsswitch.conf", "/etc/gai.conf",
		"/etc/networks", "/etc/services", "/etc/protocols", "/etc/passwd", "/etc/group", "/var/lib/sss/mc",
		"/run/systemd/resolve", "/run/resolvconf", // where resolv.conf leads
		// The time zone, the system's release, and what runtimes read to size themselves.
		"/etc/localtime", "/etc/timezone", "/etc/os-release", "/etc/lsb-release", "/etc/debian_version",
		"/etc/redhat-release", "/etc/system-release", "/etc/alpine-release",
		"/proc", "/sys/fs/cgroup", "/sys/devices/system/cpu", "/sys/devices/system/node",
		"/sys/kernel/mm/transparent_hugepage", "/sys/kernel/mm/hugepages",
	}
	baseDevices = []string{
		"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/ptmx", "/dev/pts/ptmx",
	}
)

// Listable is the directory in which every confined program may see all names. pip needs that.
const Listable = "/etc"

// ReadableBase returns what every confined program may read. Java keeps its settings in a directory that is named
// for its version, beside the passwords for remote management.
var ReadableBase = sync.OnceValue(func() []string {
	all := slices.Clone(baseReadable)
	for _, glob := range []string{"/etc/java-*/*", "/etc/java/*/*/*/*"} { // Debian's and RHEL's
		found, _ := filepath.Glob(glob)
		for _, path := range found {
			ending := filepath.Ext(path)
			if filepath.Base(path) == "security" || ending == ".properties" || ending == ".cfg" {
				all = append(all, path)
			}
		}
	}
	python, _ := filepath.Glob("/etc/python3*/sitecustomize.py")
	return append(all, python...)
})

// ResolverSockets look names up for a plugin that has a network.
var ResolverSockets = []string{"/var/run/nscd/socket", "/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"}

// InBase reports whether every confined program may read, or write, the file with this real path.
func InBase(path string, write bool) bool {
	return slices.Contains(baseDevices, path) || !write && paths.Covers(realBase(), "", path)
}

// IsListable reports whether a real path is Listable, or a directory in it.
func IsListable(path string) bool {
	if !paths.Contains(Listable, path) {
		return false
	}
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

var realBase = sync.OnceValue(func() (resolved []string) {
	for _, path := range ReadableBase() {
		if realPath, err := filepath.EvalSymlinks(path); err == nil {
			resolved = append(resolved, realPath)
		}
	}
	return resolved
})
