package compat

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// version is a go-plugin release that the pair is built against. Later ones
// compare as greater.
type version int

const (
	rev2017 version = iota
	v101
	v149
	v160
	v180
)

var versions = []version{rev2017, v101, v149, v160, v180}

var builds = map[version]struct {
	name  string
	flags []string
}{
	rev2017: {"2017", []string{"-modfile=versions/2017.mod", "-tags=nogrpc"}},
	v101:    {"v1.0.1", []string{"-modfile=versions/v1.0.1.mod", "-tags=nomux"}},
	v149:    {"v1.4.9", []string{"-modfile=versions/v1.4.9.mod", "-tags=nomux"}},
	v160:    {"v1.6.0", []string{"-modfile=versions/v1.6.0.mod"}},
	v180:    {"v1.8.0", nil},
}

func (v version) String() string { return builds[v].name }

func (v version) host(t testing.TB) string   { return v.build(t, "host") }
func (v version) plugin(t testing.TB) string { return v.build(t, "plugin") }

func (v version) build(t testing.TB, side string) string {
	return harness.Build(t, side+"-"+v.String(), "e2e/fixtures/pair", append(builds[v].flags, "./"+side)...)
}

// hostFlag names the version's host to `shim run`.
func (v version) hostFlag() []string { return []string{"--host", "host-" + v.String()} }

func fixtureProvider(t testing.TB) string {
	return harness.Build(t, "terraform-provider-fixture", "e2e/fixtures/provider")
}

// fixtureMirror returns a -plugin-dir that offers the fixture provider under
// each name, as example.test/shim/NAME in a file terraform-provider-NAME.
func fixtureMirror(b *harness.Box, names ...string) string {
	mirror := b.Root + "/mirror"
	for _, name := range names {
		dir := b.Mkdir(fmt.Sprintf("%s/example.test/shim/%s/1.0.0/linux_%s", mirror, name, runtime.GOARCH))
		b.Must("cp", fixtureProvider(b.T), dir+"/terraform-provider-"+name)
	}
	return mirror
}

// requireProviders declares hashicorp/local for "local", and the fixture
// provider for any other name.
func requireProviders(names ...string) string {
	var block strings.Builder
	for _, name := range names {
		source := "example.test/shim/" + name
		if name == "local" {
			source = "registry.terraform.io/hashicorp/local"
		}
		fmt.Fprintf(&block, "    %s = { source = %q }\n", name, source)
	}
	return "terraform {\n  required_providers {\n" + block.String() + "  }\n}\n"
}

// program is a real host from conda-forge.
type program struct{ title, spec, file string }

var (
	terraform011 = program{"Terraform", "terraform=0.11.14", "terraform"}
	terraform13  = program{"Terraform", "terraform=1.3.9", "terraform"}
	terraform115 = program{"Terraform", "terraform=1.15.5", "terraform"}
	openTofu     = program{"OpenTofu", "opentofu=1.11.5", "tofu"}
	terragrunt   = program{"Terragrunt", "terragrunt=1.0.6", "terragrunt"}
	tflint       = program{"TFLint", "tflint=0.62.1", "tflint"}
	packer       = program{"Packer", "packer=1.15.1", "packer"}
)

func (p program) String() string {
	_, release, _ := strings.Cut(p.spec, "=")
	return p.title + " " + release
}

func (p program) dir(t testing.TB) string  { return harness.Tool(t, p.spec) + "/bin" }
func (p program) path(t testing.TB) string { return p.dir(t) + "/" + p.file }

// useMirror makes a mirror the only source of providers, with further settings
// for the provider_installation block.
func useMirror(b *harness.Box, mirror, settings string) {
	config := fmt.Sprintf("provider_installation {\n%s\n  filesystem_mirror { path = %q }\n}\n", settings, mirror)
	b.Setenv("TF_CLI_CONFIG_FILE=" + b.Write(b.Root+"/cli.tfrc", config))
}

// recordLaunches sets TF_PLUGIN_WRAPPER to a script that notes each plugin and
// hands it to the shim. The function returns one command line for each launch.
func recordLaunches(b *harness.Box) (launches func() []string) {
	log := b.Write(b.Root+"/launches", "")
	script := fmt.Sprintf("echo \"$*\" >>%s\nexec %s wrap -- \"$@\"", log, harness.Shim(b.T))
	b.Setenv("TF_PLUGIN_WRAPPER=" + b.Script(b.Root+"/recorder", script))
	return func() []string {
		return strings.FieldsFunc(b.Read(log), func(r rune) bool { return r == '\n' })
	}
}
