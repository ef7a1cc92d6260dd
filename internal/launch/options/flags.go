package options

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Flag is one setting.
type Flag struct {
	Name, Env string
	Value     string // its placeholder in the help; "" for a switch
	RunOnly   bool
	Help      string
	// Inherited says that a run inside this one gets the setting, unless it is given its own. Isolation adds up instead,
	// and a report or an audit covers inner runs.
	Inherited bool
	field
}

// field reads and writes a setting as text. Get returns "" if it is not set.
type field struct {
	set func(o *Options, value string) error
	Get func(o *Options) string
}

// Flags lists every setting.
var Flags = []Flag{
	{"wrapper", "TF_PLUGIN_WRAPPER", "CMD", true, "start each plugin through CMD (words, no shell)", true,
		field{setWrapper, func(o *Options) string { return environ.QuoteWords(o.Wrapper) }}},
	{"host", "SHIM_HOST", "NAME,...", true, "more programs to treat as hosts", true,
		field{setHosts, func(o *Options) string { return strings.Join(o.Hosts, ",") }}},
	{"follow", "SHIM_FOLLOW", "", true, "also wrap the plugins of hosts that make or a script starts", true,
		toggle(func(o *Options) *bool { return &o.Follow })},
	{"no-wrap", "SHIM_NO_WRAP", "", true, "only give the host a usable TMPDIR", true,
		toggle(func(o *Options) *bool { return &o.NoWrap })},
	{"report", "SHIM_REPORT", "", true, "at the end, print each plugin's time and memory to stderr", false,
		toggle(func(o *Options) *bool { return &o.Report })},
	{"report-file", "SHIM_REPORT_FILE", "FILE", true, "write the same figures to FILE as JSON", false,
		absolute(func(o *Options) *string { return &o.ReportFile })},
	{"policy", "SHIM_POLICY", "FILE", false, "give each plugin only the variables, files and network in FILE", false,
		field{setPolicy, func(*Options) string { return "" }}},
	{"audit", "SHIM_AUDIT", "FILE", true, "draft a policy in FILE from what each plugin uses", false,
		absolute(func(o *Options) *string { return &o.Audit })},
	{"offline", "SHIM_OFFLINE", "PATTERN,...", false, "cut matching plugins off from the network", false,
		field{setOffline, func(o *Options) string { return strings.Join(o.Offline, ",") }}},
	{"tmpfs", "SHIM_TMPFS", "", false, "make a plugin's TMPDIR a tmpfs that ends with it", false,
		toggle(func(o *Options) *bool { return &o.Tmpfs })},
	{"dir", "SHIM_DIR", "DIR", false, "give each plugin a private TMPDIR in DIR", true,
		absolute(func(o *Options) *string { return &o.Dir })},
	{"shared-tmp", "SHIM_SHARED_TMP", "", false, "always give plugins the host's TMPDIR; =false: never", true,
		field{setSharedTmp, func(o *Options) string { return string(o.SharedTmp) }}},
	{"transport", "SHIM_TRANSPORT", "KIND", false, "what the host dials: abstract (default), path or direct", true,
		field{(*Options).SetTransport, func(o *Options) string { return string(o.Transport) }}},
	{"keep-logs", "SHIM_KEEP_LOGS", "", false, "let providers write logs that their host will throw away", true,
		toggle(func(o *Options) *bool { return &o.KeepLogs })},
	{"keep-orphans", "SHIM_KEEP_ORPHANS", "", false, "let plugins outlive a host that reattaches by pid", true,
		toggle(func(o *Options) *bool { return &o.KeepOrphans })},
	{"log", "SHIM_LOG", "LEVEL", false, "trace, debug, info, warn (default), error or off", true,
		field{setLog, logLevel}},
}

func setHosts(o *Options, value string) error {
	for _, name := range list(value) {
		o.Hosts = append(o.Hosts, strings.ToLower(filepath.Base(name)))
	}
	return nil
}

func setWrapper(o *Options, value string) (err error) {
	o.Wrapper, err = environ.SplitWords(value)
	if len(o.Wrapper) == 0 {
		return err
	}
	// A name that isn't found stays as it is, for the caller to report.
	if path, err := exec.LookPath(o.Wrapper[0]); err == nil || errors.Is(err, exec.ErrDot) {
		o.Wrapper[0] = path
	} else if !strings.Contains(o.Wrapper[0], "/") {
		return nil
	}
	o.Wrapper[0], err = filepath.Abs(o.Wrapper[0])
	return err
}

func setOffline(o *Options, value string) error {
	o.Offline = append(o.Offline, list(value)...)
	return nil
}

func setPolicy(o *Options, value string) error {
	if strings.TrimSpace(value) == "" {
		return &finding.Finding{Cause: "it is empty, so no file is named", Remedy: "name a policy, or unset it to have none"}
	}
	file, err := filepath.Abs(strings.TrimSpace(value))
	o.PolicyFiles = append(o.PolicyFiles, file)
	return err
}

// SetTransport is --transport.
func (o *Options) SetTransport(value string) error {
	o.Transport = Transport(strings.ToLower(strings.TrimSpace(value)))
	if !slices.Contains([]Transport{Abstract, Path, Direct}, o.Transport) {
		return fmt.Errorf("%q is not abstract, path or direct", value)
	}
	return nil
}

func setLog(o *Options, value string) error {
	o.Log = hclog.LevelFromString(value)
	if o.Log == hclog.NoLevel {
		return fmt.Errorf("%q is not trace, debug, info, warn, error or off", value)
	}
	return nil
}

func logLevel(o *Options) string {
	if o.Log == hclog.NoLevel {
		return ""
	}
	return o.Log.String()
}

func setSharedTmp(o *Options, value string) error {
	isOn, err := environ.ParseSwitch(value)
	o.SharedTmp = Switch(strconv.FormatBool(isOn))
	return err
}

// toggle is the field of a switch.
func toggle(of func(*Options) *bool) field {
	return field{
		set: func(o *Options, value string) (err error) {
			*of(o), err = environ.ParseSwitch(value)
			return err
		},
		Get: func(o *Options) string { return map[bool]string{true: string(On)}[*of(o)] },
	}
}

// absolute is the field of a path, which it makes absolute.
func absolute(of func(*Options) *string) field {
	return field{
		set: func(o *Options, value string) (err error) {
			path := strings.TrimRight(value, "\r\n")
			if path != "" {
				path, err = filepath.Abs(path)
			}
			*of(o) = path
			return err
		},
		Get: func(o *Options) string { return *of(o) },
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
