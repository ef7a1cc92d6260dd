package settings

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/shellwords"
)

// Flag is one setting.
type Flag struct {
	Name, Env string
	Value     string // its placeholder in the help; "" for a switch
	RunOnly   bool
	Help      string
	passing   passing
	field
}

// passing is how a setting reaches a shim run that is nested in this one.
type passing int

const (
	inherited passing = iota // unless the nested run is given its own
	special                  // isolation adds up, and a report covers inner runs
)

// field reads and writes a setting as text. get returns "" if it is not set.
type field struct {
	set func(c *Config, value string) error
	get func(c *Config) string
}

// Flags lists every setting.
var Flags = []Flag{
	{"wrapper", "TF_PLUGIN_WRAPPER", "CMD", true, "start each plugin through CMD (words, no shell)", inherited,
		field{setWrapper, func(c *Config) string { return shellwords.Quote(c.Wrapper) }}},
	{"host", "SHIM_HOST", "NAME,...", true, "more programs to treat as hosts", inherited,
		field{setHosts, func(c *Config) string { return strings.Join(c.Hosts, ",") }}},
	{"follow", "SHIM_FOLLOW", "", true, "also wrap the plugins of hosts that make or a script starts", inherited,
		toggle(func(c *Config) *bool { return &c.Follow })},
	{"no-wrap", "SHIM_NO_WRAP", "", true, "only give the host a usable TMPDIR", inherited,
		toggle(func(c *Config) *bool { return &c.NoWrap })},
	{"report", "SHIM_REPORT", "", true, "at the end, print each plugin's time and memory to stderr", special,
		toggle(func(c *Config) *bool { return &c.Report })},
	{"report-file", "SHIM_REPORT_FILE", "FILE", true, "write the same figures to FILE as JSON", special,
		absolute(func(c *Config) *string { return &c.ReportFile })},
	{"policy", "SHIM_POLICY", "FILE", false, "give each plugin only the variables, files and network in FILE", special,
		field{setPolicy, lastPolicy}},
	{"audit", "SHIM_AUDIT", "FILE", true, "draft a policy in FILE from what each plugin uses", special,
		absolute(func(c *Config) *string { return &c.Audit })},
	{"offline", "SHIM_OFFLINE", "PATTERN,...", false, "cut matching plugins off from the network", special,
		field{setOffline, offlineList}},
	{"tmpfs", "SHIM_TMPFS", "", false, "make a plugin's TMPDIR a tmpfs that ends with it", special,
		toggle(func(c *Config) *bool { return &c.Tmpfs })},
	{"dir", "SHIM_DIR", "DIR", false, "give each plugin a private TMPDIR in DIR", inherited,
		absolute(func(c *Config) *string { return &c.Dir })},
	{"shared-tmp", "SHIM_SHARED_TMP", "", false, "always give plugins the host's TMPDIR; =false: never", inherited,
		field{setSharedTmp, func(c *Config) string { return string(c.SharedTmp) }}},
	{"transport", "SHIM_TRANSPORT", "KIND", false, "what the host dials: abstract (default), path or direct", inherited,
		field{setTransport, func(c *Config) string { return string(c.Transport) }}},
	{"keep-logs", "SHIM_KEEP_LOGS", "", false, "let providers write logs that their host will throw away", inherited,
		toggle(func(c *Config) *bool { return &c.KeepLogs })},
	{"keep-orphans", "SHIM_KEEP_ORPHANS", "", false, "let plugins outlive a host that reattaches by pid", inherited,
		toggle(func(c *Config) *bool { return &c.KeepOrphans })},
	{"log", "SHIM_LOG", "LEVEL", false, "trace, debug, info, warn (default), error or off", inherited,
		field{setLog, logLevel}},
}

func setHosts(c *Config, value string) error {
	for _, name := range list(value) {
		c.Hosts = append(c.Hosts, strings.ToLower(filepath.Base(name)))
	}
	return nil
}

func setOffline(c *Config, value string) error {
	for _, text := range list(value) {
		pattern, err := policy.ParsePattern(text)
		if err != nil {
			return err
		}
		c.Offline = union(c.Offline, []policy.Pattern{pattern})
	}
	return nil
}

func offlineList(c *Config) string {
	var texts []string
	for _, pattern := range c.Offline {
		texts = append(texts, string(pattern))
	}
	return strings.Join(texts, ",")
}

func setPolicy(c *Config, value string) error {
	if strings.TrimSpace(value) == "" {
		return &finding.Finding{Cause: "it is empty, so no file is named", Remedy: "name a policy, or unset it to have none"}
	}
	loaded, err := policy.Load(strings.TrimSpace(value))
	if err != nil {
		return &finding.Finding{Cause: err.Error(), Remedy: "'man shim' and docs/isolation.md describe the format"}
	}
	c.Policies = union(c.Policies, []policy.Policy{loaded})
	return nil
}

func lastPolicy(c *Config) string {
	if len(c.Policies) == 0 {
		return ""
	}
	return c.Policies[len(c.Policies)-1].File
}

func setTransport(c *Config, value string) (err error) {
	c.Transport, err = launch.ParseTransport(value)
	return err
}

func setLog(c *Config, value string) error {
	c.Log = hclog.LevelFromString(value)
	if c.Log == hclog.NoLevel {
		return fmt.Errorf("%q is not trace, debug, info, warn, error or off", value)
	}
	return nil
}

func logLevel(c *Config) string {
	if c.Log == hclog.NoLevel {
		return ""
	}
	return c.Log.String()
}

func setSharedTmp(c *Config, value string) error {
	isOn, err := environ.ParseSwitch(value)
	c.SharedTmp = Choice(strconv.FormatBool(isOn))
	return err
}

// toggle is the field of a switch.
func toggle(of func(*Config) *bool) field {
	return field{
		set: func(c *Config, value string) (err error) {
			*of(c), err = environ.ParseSwitch(value)
			return err
		},
		get: func(c *Config) string { return map[bool]string{true: string(Yes)}[*of(c)] },
	}
}

// absolute is the field of a path, which it makes absolute.
func absolute(of func(*Config) *string) field {
	return field{
		set: func(c *Config, value string) (err error) {
			path := strings.TrimRight(value, "\r\n")
			if path != "" {
				path, err = filepath.Abs(path)
			}
			*of(c) = path
			return err
		},
		get: func(c *Config) string { return *of(c) },
	}
}

func list(value string) (items []string) {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Args returns flags that repeat the settings within scope, all in the form
// --name=value. Of several policies, only the last is among them.
func (c *Config) Args(scope Scope) (args []string) {
	for _, f := range Flags {
		value := f.get(c)
		if value == "" && f.Value == "" && slices.Contains(c.given, f.Name) {
			value = "false"
		}
		if value != "" && scope(f) {
			args = append(args, "--"+f.Name+"="+value)
		}
	}
	return args
}
