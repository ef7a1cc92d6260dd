package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// job is work for a real host that needs a plugin.
type job struct {
	argv   []string
	plugin string // matches the command line of each plugin
	check  func(harness.Result)
}

var realHosts = []struct {
	program
	prepare func(*harness.Box, program) job
}{
	{terraform011, legacyApply},
	{terraform13, apply},
	{terraform115, apply},
	{openTofu, apply},
	{terragrunt, func(b *harness.Box, _ program) job { return terragruntApply(b, openTofu, "") }},
	{tflint, lint},
	{packer, handOver},
}

// hello is a configuration for any release. Its path is absolute, since
// Terragrunt works in a copy.
func hello(b *harness.Box) string {
	return fmt.Sprintf("resource \"local_file\" \"hello\" {\n  filename = %q\n  content = \"hello\"\n}\n",
		b.Path("hello.txt"))
}

func checkHello(b *harness.Box) func(harness.Result) {
	return func(r harness.Result) {
		require.Zero(b.T, r.Status, r.Text())
		assert.Equal(b.T, "hello", b.Read("hello.txt"))
	}
}

func apply(b *harness.Box, host program) job {
	path := host.path(b.T)
	b.Init(path, requireProviders("local")+hello(b), harness.LocalProvider(b.T))
	return job{[]string{path, "apply", "-auto-approve", "-no-color"}, `/terraform-provider-local_v2\.3\.0$`, checkHello(b)}
}

// legacyApply has Terraform 0.11 execute itself twice: once as the real host
// below a crash reporter, and once as the plugin for local-exec.
func legacyApply(b *harness.Box, host program) job {
	path := host.path(b.T)
	const provisioned = `
resource "local_file" "provisioned" {
  filename = "provisioned.txt"
  provisioner "local-exec" {
    command = "printf %s \"$PLUGIN_UNIX_SOCKET_DIR\" >socket-dir"
  }
  content = ""
}
`
	b.Init(path, hello(b)+provisioned, harness.Tool(b.T, "terraform-provider-local=1.1.0")+"/bin")
	return job{
		[]string{path, "apply", "-auto-approve", "-no-color"},
		`/terraform-provider-local_v1\.1\.0_x4$|/terraform internal-plugin provisioner local-exec$`,
		func(r harness.Result) {
			checkHello(b)(r)
			assert.NotEmpty(b.T, b.Read("socket-dir"), "the provisioner was not wrapped")
		},
	}
}

// terragruntApply has Terragrunt find its engine on PATH, after any directories
// in pathPrefix.
func terragruntApply(b *harness.Box, engine program, pathPrefix string) job {
	b.Write("main.tf", requireProviders("local")+hello(b))
	b.Write("terragrunt.hcl", "")
	useMirror(b, harness.LocalProvider(b.T), "")
	b.Setenv("PATH="+pathPrefix+engine.dir(b.T)+":/usr/bin:/bin", "TG_TF_PATH="+engine.file, "TG_NO_COLOR=true",
		"TG_NON_INTERACTIVE=true")
	return job{
		[]string{terragrunt.path(b.T), "apply", "-auto-approve", "-no-color"}, `/terraform-provider-local_v2\.3\.0$`,
		checkHello(b),
	}
}

// lint needs the broker: the ruleset reads the files, and reports the issue,
// through a socket that the host opens.
func lint(b *harness.Box, host program) job {
	b.Write("main.tf", "terraform {\n  required_version = \">= 1\"\n}\n\nvariable \"spare\" {\n  type = string\n}\n")
	return job{[]string{host.path(b.T), "--no-color"}, `/tflint --act-as-bundled-plugin$`, func(r harness.Result) {
		assert.Equal(b.T, 2, r.Status, r.Text())
		assert.Contains(b.T, r.Stdout, `variable "spare" is declared but not used`)
		assert.Empty(b.T, r.Stderr)
	}}
}

// handOver has one provisioner leave a file in TMPDIR for the next.
func handOver(b *harness.Box, host program) job {
	b.Write("build.pkr.hcl", `
source "null" "nothing" {
  communicator = "none"
}

build {
  sources = ["source.null.nothing"]
  provisioner "shell-local" {
    inline = ["printf hello >\"$TMPDIR/baton\""]
  }
  provisioner "shell-local" {
    inline = ["mv \"$TMPDIR/baton\" hello.txt", "printf %s \"$PLUGIN_UNIX_SOCKET_DIR\" >socket-dir"]
  }
}
`)
	return job{[]string{host.path(b.T), "build", "-color=false", "build.pkr.hcl"},
		`/packer execute --protobuf packer-\S+$`, func(r harness.Result) {
			checkHello(b)(r)
			assert.NotEmpty(b.T, b.Read("socket-dir"), "the provisioner was not wrapped")
		}}
}

func (j job) checkLaunches(t testing.TB, launches []string) {
	t.Helper()
	assert.NotEmpty(t, launches, "no plugin went through the wrapper")
	for _, launch := range launches {
		assert.Regexp(t, j.plugin, launch)
	}
}

func TestRealHosts(t *testing.T) {
	t.Parallel()
	for _, host := range realHosts {
		t.Run(host.String()+"/bare", func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, longTmp)
			requireStartFailure(t, b.Run(host.prepare(b, host.program).argv...))
		})
		t.Run(host.String()+"/shim", func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, longTmp)
			j := host.prepare(b, host.program)
			j.check(b.Run(b.Shim(nil, j.argv...)...))
			awaitCleanTmp(b)
		})
		t.Run(host.String()+"/TF_PLUGIN_WRAPPER", func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, longTmp)
			j := host.prepare(b, host.program)
			launches := recordLaunches(b)
			j.check(b.Run(b.Shim(nil, j.argv...)...))
			j.checkLaunches(t, launches())
			awaitCleanTmp(b)
		})
	}
}

func TestDocListsTheRealHosts(t *testing.T) {
	t.Parallel()
	doc := compatibilityDoc(t)
	for _, host := range realHosts {
		assert.True(t, strings.Contains(doc, "\n| "+host.String()+" |"), "docs/compatibility.md should list %s", host)
	}
}
