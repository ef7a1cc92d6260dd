package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// report is the JSON that scripts rely on, spelled out apart from the code that
// writes it.
type report struct {
	Healthy     bool    `json:"healthy"`
	Environment []check `json:"environment"`
	Plugins     []check `json:"plugins"`
}

type check struct {
	Name     string `json:"name"`
	Status   string `json:"status"`
	Detail   string `json:"detail"`
	Remedy   string `json:"remedy"`
	Path     string `json:"path"`
	Format   string `json:"format"`
	Machine  string `json:"machine"`
	Loader   string `json:"loader"`
	GoPlugin string `json:"go_plugin"`
	Protocol string `json:"protocol"`
	Source   string `json:"source"`
	Override bool   `json:"dev_override"`
	Offline  bool   `json:"offline"`
	Rules    []rule `json:"rules"`
}

type rule struct {
	Withhold []string
	Denials  string   `json:"denials"`
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Confined bool     `json:"confined"`
	Env      []string `json:"env"`
	Set      []string `json:"set"`
	Read     []string `json:"read"`
	Write    []string `json:"write"`
	Missing  []string `json:"missing"`
	Sockets  string   `json:"sockets"`
}

func doctor(b *harness.Box, status int, args ...string) report {
	b.T.Helper()
	return decode(b, status, append([]string{harness.Shim(b.T), "doctor", "--json"}, args...))
}

func decode(b *harness.Box, status int, argv []string) (r report) {
	b.T.Helper()
	result := b.Run(argv...)
	require.Equal(b.T, status, result.Status, result.Text())
	decoder := json.NewDecoder(strings.NewReader(result.Stdout))
	decoder.DisallowUnknownFields()
	require.NoError(b.T, decoder.Decode(&r))
	require.Equal(b.T, status == 0, r.Healthy)
	return r
}

func (r report) environment(name string) check {
	return r.Environment[slices.IndexFunc(r.Environment, func(c check) bool { return c.Name == name })]
}

func TestDoctorClearsAHealthyProvider(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, uid int) {
		b := harness.NewAs(t, uid, 150)
		b.Setenv("TF_DATA_DIR=data [1]")
		terraform(b, harness.LocalFile)
		r := doctor(b, 0)
		require.Equal(t, []check{{
			Name: "terraform-provider-local_v2.3.0", Status: "ok", Detail: "healthy: it starts, and offers protocol 5",
			Path: "data [1]/providers" + providerFile, Format: "an ELF program", Machine: strings.TrimPrefix(platform, "linux_"),
			GoPlugin: "v1.4.6", Protocol: "5", Source: "hashicorp/local",
		}}, r.Plugins)
		require.Equal(t, r, doctor(b, 0, "./"))
		require.Contains(t, r.environment("TMPDIR").Detail, "150 bytes long, over the limit of 83")
		require.Contains(t, r.environment("short directory").Detail, "/tmp/plugin-shim-")
		require.Contains(t, r.environment("TF_PLUGIN_WRAPPER").Detail,
			"does nothing unless the host is started through shim run")
		for _, name := range []string{"ptrace", "splice", "abstract sockets", "user namespaces"} {
			require.Equal(t, "ok", r.environment(name).Status, name)
		}
		b.RequireNoSurvivors()
		b.RequireCleanTmp()
	})
}

func TestDoctorSaysRunInit(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	require.Empty(t, doctor(b, 0).Plugins, "no configuration here")
	requireInit := func(detail string) {
		t.Helper()
		plugin := doctor(b, 1, b.Dir+"/").Plugins[0]
		require.Contains(t, plugin.Detail, detail)
		require.Contains(t, plugin.Remedy, "run init")
	}
	b.Write("main.tf", harness.LocalFile)
	requireInit("has not been initialised")
	withProvider(b, "")
	b.Write(".terraform.lock.hcl", strings.ReplaceAll(b.Read(".terraform.lock.hcl"), "\n", "\r\n"))
	require.NoError(t, os.RemoveAll(b.Path("mirror")))
	requireInit("is a dangling link to ")
	require.NoError(t, os.RemoveAll(b.Path(".terraform/providers")))
	requireInit("is not installed for " + platform)
}

func TestDoctorTriesWhatTheSystemAllows(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	argv := []string{harness.Shim(t), "doctor", "--json"}
	for what, name := range map[string]string{"ptrace": "ptrace", "splice": "splice", "userns": "user namespaces"} {
		require.Equal(t, "warn", decode(b, 0, denying(t, what, argv...)).environment(name).Status)
	}
	require.Contains(t, decode(b, 1,
		slices.Concat(sandbox(t, "--proc", "/proc"), argv)).environment("short directory").Detail, "read-only")
	b.Setenv("SHIM_OFFLINE=*")
	require.Equal(t, "warn", decode(b, 0, denying(t, "userns", argv...)).environment("user namespaces").Status,
		"seccomp will do")
	require.Equal(t, "warn", decode(b, 0, denying(t, "mount", argv...)).environment("user namespaces").Status,
		"only --tmpfs mounts")
	b.Setenv("SHIM_OFFLINE=", "SHIM_TMPFS=1")
	require.Equal(t, "warn", decode(b, 0, denying(t, "netns", argv...)).environment("user namespaces").Status,
		"only --offline needs that")
	require.Contains(t, decode(b, 1, denying(t, "userns", argv...)).environment("user namespaces").Remedy, "seccomp")
	b.Setenv("TF_PLUGIN_WRAPPER=missing")
	require.Contains(t, doctor(b, 1).environment("settings").Detail, "not on PATH")
}

func TestDoctorOnNamedPlugins(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	foreign := b.Script("other-hosts", "TF_PLUGIN_MAGIC_COOKIE= exec "+realProvider(t))
	dynamic := harness.Tool(t, "terraform-provider-random=3.9.0") +
		"/plugins/registry.terraform.io/hashicorp/random/3.9.0/" + platform + "/terraform-provider-random_v3.9.0"
	plugins := doctor(b, 1, dynamic, foreign, "missing").Plugins
	require.Equal(t, []string{"ok", "warn", "fail"}, []string{plugins[0].Status, plugins[1].Status, plugins[2].Status})
	require.Contains(t, plugins[0].Loader, "/ld-linux")
	require.NotEmpty(t, plugins[0].GoPlugin, "the file has been through patchelf")
	require.Contains(t, plugins[1].Detail, "magic cookie")
}

func TestDoctorsReportIsAlignedAndColouredOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 40)
	argv := append([]string{harness.Shim(t), "doctor"}, slices.Repeat([]string{harness.Fake(t)}, 6)...)
	r := b.Must(argv...)
	require.NotContains(t, r.Stdout, "\x1b")
	require.Contains(t, r.Stdout, fmt.Sprintf("  ok    %-17s  available\n", "splice"))
	require.Contains(t, r.Stdout, fmt.Sprintf("  ok    %-17s  healthy", "fake"))
	require.Contains(t, r.Stdout, "No call to them was tried")
	require.Contains(t, r.Stderr, "tried 3 of 6 plugins\n")

	for _, noColor := range []string{"", "1"} {
		b.Setenv("NO_COLOR=" + noColor)
		term := onTerminal(t, b, argv...)
		term.expect("\rtried 3 of 6")
		term.expect("Healthy")
		require.Equal(t, noColor == "", strings.Contains(term.screen.String(), "\x1b[32m"))
	}
}
