package launch

import (
	"strings"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// This file recognises, rewrites and prints the line with which a plugin tells its host where to connect. It does no
// I/O.

// Handshake is core|app|network|address[|protocol[|cert[|mux]]]. The versions stay
// text, so that they are printed exactly as they were read. Core is empty in the
// three-field line of Packer before 1.7, and of plugins older than go-plugin.
type Handshake struct {
	Core, App        string
	Network, Address string
	Extra            []string
}

// Expected is what a host expects of its plugin's first line.
type Expected struct {
	None        bool          // it is run as a plain command
	Timeout     time.Duration // after this, a plugin that has printed none is named
	Core        string        // the core version, if that is known
	Versions    string        // the protocols that the host offers, if that is known
	ThreeFields bool          // the line may lack the core version
	BreaksTLS   bool          // the plugin's settings will make it refuse the host's TLS
}

// ParseHandshake reads one line, ignoring the space around it as hosts do.
func ParseHandshake(text string) (Handshake, bool) {
	f := strings.Split(strings.TrimSpace(text), "|")
	if len(f) == 3 && isNumber(f[0]) && isNetwork(f[1]) && strings.ContainsAny(f[2], "/:") {
		return Handshake{App: f[0], Network: f[1], Address: f[2]}, true
	}
	if len(f) < 4 || !isNumber(f[0]) || !isNumber(f[1]) || !isNetwork(f[2]) || strings.TrimSpace(f[3]) == "" {
		return Handshake{}, false
	}
	return Handshake{Core: f[0], App: f[1], Network: f[2], Address: f[3], Extra: f[4:]}, true
}

// String prints the line without trailing fields that state the default. Hosts
// from before mid-2017 split the line in four and would dial "address|netrpc|".
func (l Handshake) String() string {
	extra := l.Extra
	if len(extra) == 2 && extra[1] == "" {
		extra = extra[:1]
	}
	if len(extra) == 1 && extra[0] == "netrpc" {
		extra = nil
	}
	return strings.TrimPrefix(strings.Join(append([]string{l.Core, l.App, l.Network, l.Address}, extra...), "|"), "|")
}

// IsSocketFile reports whether the address is neither TCP nor an abstract name.
func (l Handshake) IsSocketFile() bool {
	return l.Network == "unix" && !strings.HasPrefix(l.Address, "@")
}

// FailureLine is the line to print in place of a handshake. No host takes it for
// one, so the host quotes it in its own error.
func FailureLine(cause error) string {
	return "shim: " + strings.ReplaceAll(finding.Printable(cause.Error()), "|", "¦") + "\n"
}

const digits = "0123456789"

func isNumber(s string) bool  { return s != "" && strings.Trim(s, digits) == "" }
func isNetwork(s string) bool { return s == "unix" || s == "tcp" }
