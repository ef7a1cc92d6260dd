package hosts

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// The variables that go-plugin, and Packer's copy of it, give a plugin.
const (
	MinPort       = "PLUGIN_MIN_PORT"
	MaxPort       = "PLUGIN_MAX_PORT"
	PackerMinPort = "PACKER_PLUGIN_MIN_PORT"
	Versions      = "PLUGIN_PROTOCOL_VERSIONS"
	SocketDir     = "PLUGIN_UNIX_SOCKET_DIR"
	SocketGroup   = "PLUGIN_UNIX_SOCKET_GROUP"
	ClientCert    = "PLUGIN_CLIENT_CERT"

	TerraformCookie = "TF_PLUGIN_MAGIC_COOKIE"
	tflintCookie    = "TFLINT_RULESET_PLUGIN"
	packerCookie    = "PACKER_PLUGIN_MAGIC_COOKIE"
)

var (
	ports   = []string{MinPort, PackerMinPort}
	cookies = []string{TerraformCookie, tflintCookie, packerCookie}
	// MarkNames are the variables that Marks looks at.
	MarkNames = slices.Concat(ports, cookies, []string{Versions, ClientCert})
	// Terraform before 1.1 and Packer restart themselves below a crash reporter,
	// unless they find its cookie. Their built-in plugins need it too.
	crashReporter = []string{"cccf35992f8f3cd8d1d28f0109dd953e26664531", "PACKER_WRAP_COOKIE"}
	protocol      = slices.Concat(MarkNames, crashReporter, []string{
		MaxPort, SocketDir, SocketGroup, "PLUGIN_MULTIPLEX_GRPC", "PACKER_PLUGIN_MAX_PORT", "PACKER_RUN_UUID",
	})
)

// ProviderVersions are the protocols of Terraform since 0.15.4, and of OpenTofu.
const ProviderVersions = "5,6"

// TrialEnv is what Terraform and TFLint set for a plugin. The cookies are
// constants of their plugin libraries, not secrets.
var TrialEnv = []string{
	TerraformCookie + "=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
	tflintCookie + "=5adSn1bX8nrDfgBqiAqqEkC6OE1h3iD8SqbMc5UUONx8x3xCF0KlPDsBRNDjoYDP",
	MinPort + "=10000", MaxPort + "=25000",
}

// WrongCookieAnswer is part of what go-plugin prints when its cookie is missing.
const WrongCookieAnswer = "This binary is a plugin"

// IsProtocolVariable reports whether a plugin needs key to speak to its host.
func IsProtocolVariable(key string) bool { return slices.Contains(protocol, key) }

// OtherCookie returns the name of what may be the magic cookie of a host that shim
// does not know, or "". go-plugin puts it directly before the two ports.
func OtherCookie(env []string) string {
	i := slices.IndexFunc(env, func(entry string) bool { return environ.Key(entry) == MinPort })
	if i < 1 || i+1 == len(env) || environ.Key(env[i+1]) != MaxPort || HasKnownCookie(env) {
		return ""
	}
	return environ.Key(env[i-1])
}

// Marks returns the entries of env that suggest that it is a plugin's.
func Marks(env []string) (found []string) {
	for _, entry := range env {
		if slices.Contains(MarkNames, environ.Key(entry)) {
			found = append(found, entry)
		}
	}
	return found
}

// Evidence is how strongly a child's marks say that it is started as a plugin.
type Evidence int

// The degrees of evidence.
const (
	NoMarks   Evidence = iota
	Inherited          // it has a plugin's variables, but so has its parent
	NewPort            // its parent set only a port, which users also do
	NewMarks           // its parent set what only a plugin library sets
)

// CompareMarks weighs a child's marks against its parent's.
func CompareMarks(child, parent []string) Evidence {
	if !StartedAsPlugin(child) {
		return NoMarks
	}
	evidence := Inherited
	for _, mark := range child {
		switch {
		case slices.Contains(parent, mark):
		case slices.Contains(ports, environ.Key(mark)):
			evidence = NewPort
		default:
			return NewMarks
		}
	}
	return evidence
}

// StartedAsPlugin reports whether a host waits for a handshake from the process
// that has env.
func StartedAsPlugin(env []string) bool { return hasAny(env, ports) }

// HasKnownCookie reports whether env is that of a well-known host's plugin.
func HasKnownCookie(env []string) bool { return hasAny(env, cookies) }

// ForPacker reports whether env is that of a plugin of Packer.
func ForPacker(env []string) bool { return environ.Get(env, PackerMinPort) != "" }

// ForGoPlugin reports whether env is that of a plugin whose host uses go-plugin.
func ForGoPlugin(env []string) bool { return environ.Get(env, MinPort) != "" && !ForPacker(env) }

// DialsHost reports whether the plugin may connect to sockets that its host
// opens. Providers don't: their protocol makes no use of go-plugin's broker.
func DialsHost(path string, env []string) bool {
	return !Identify(path).IsProvider() && ForGoPlugin(env)
}

// SpeaksProviderGRPC reports whether env is from OpenTofu, or from Terraform since 0.12. Protocol 4, before that, is
// net/rpc.
func SpeaksProviderGRPC(env []string) bool {
	return environ.Get(env, TerraformCookie) != "" && !slices.Contains([]string{"", "4"}, environ.Get(env, Versions))
}

// BreaksTLS reports whether env has the Go settings under which a provider
// refuses Terraform's TLS: FIPS-only mode, with ML-KEM key exchange left on.
func BreaksTLS(env []string) bool {
	settings := strings.Split(environ.Get(env, "GODEBUG"), ",")
	return slices.Contains(settings, "fips140=only") && !slices.Contains(settings, "tlsmlkem=0")
}

func hasAny(env, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return environ.Get(env, key) != "" })
}
