package harness

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// Terraform returns the release on which the main job is shown.
func Terraform(t testing.TB) string { return Tool(t, "terraform=1.3.9") + "/bin/terraform" }

// NewTerraform returns a current release, as conda-forge's patchelf has left it.
func NewTerraform(t testing.TB) string { return Tool(t, "terraform=1.15.5") + "/bin/terraform" }

// OpenTofu returns a current release.
func OpenTofu(t testing.TB) string { return Tool(t, "opentofu=1.11.5") + "/bin/tofu" }

// Terragrunt returns a current release.
func Terragrunt(t testing.TB) string { return Tool(t, "terragrunt=1.0.6") + "/bin/terragrunt" }

// EachHost runs a parallel subtest on old and new Terraform and on OpenTofu.
func EachHost(t *testing.T, test func(t *testing.T, host string)) {
	for name, host := range map[string]func(testing.TB) string{
		"Terraform 1.3": Terraform, "Terraform 1.15": NewTerraform, "OpenTofu": OpenTofu,
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, host(t)) })
	}
}

// LocalProvider returns a -plugin-dir with hashicorp/local 2.3.0, which is
// built on a go-plugin that knows no PLUGIN_UNIX_SOCKET_DIR.
func LocalProvider(t testing.TB) string {
	return Tool(t, "terraform-provider-local=2.3.0") + "/plugins"
}

var providerVersions = map[string]string{
	"archive": "2.8.0", "external": "2.4.0", "kubernetes": "3.1.0", "local": "2.9.0", "postgresql": "1.26.0",
	"random": "3.9.0", "tls": "4.3.0", "vault": "5.9.0", "helm": "3.1.2",
}

// Provider returns a -plugin-dir with a current provider of HashiCorp's.
func Provider(t testing.TB, name string) string {
	return Tool(t, "terraform-provider-"+name+"="+providerVersions[name]) + "/plugins"
}

// ProviderFile returns the program in Provider's directory.
func ProviderFile(t testing.TB, name string) string {
	return fmt.Sprintf("%s/registry.terraform.io/hashicorp/%s/%s/linux_%s/terraform-provider-%[2]s_v%[3]s",
		Provider(t, name), name, providerVersions[name], runtime.GOARCH)
}

// Require declares providers of HashiCorp's in a way that OpenTofu finds too.
func Require(names ...string) string {
	var block strings.Builder
	for _, name := range names {
		fmt.Fprintf(&block, "    %s = { source = \"registry.terraform.io/hashicorp/%[1]s\" }\n", name)
	}
	return "terraform {\n  required_providers {\n" + block.String() + "  }\n}\n"
}

// LocalFile is a configuration that writes "hello" to hello.txt.
const LocalFile = `resource "local_file" "hello" {
  filename = "hello.txt"
  content  = "hello"
}
`

// Init writes main.tf and initialises it offline, without the shim.
func (b *Box) Init(terraform, config string, pluginDirs ...string) {
	b.T.Helper()
	b.Write("main.tf", config)
	argv := []string{terraform, "init", "-no-color"}
	for _, dir := range pluginDirs {
		argv = append(argv, "-plugin-dir="+dir)
	}
	b.Must(argv...)
}

// InitWith is Init with current providers of HashiCorp's.
func (b *Box) InitWith(terraform, config string, providers ...string) {
	b.T.Helper()
	var dirs []string
	for _, name := range providers {
		dirs = append(dirs, Provider(b.T, name))
	}
	b.Init(terraform, Require(providers...)+config, dirs...)
}

// InitSDK is Init with e2e/fixtures/provider/sdk as the provider "sdk". kind is
// framework, sdkv2 or muxed.
func (b *Box) InitSDK(terraform, kind, config string) {
	b.T.Helper()
	dir := b.Mkdir(fmt.Sprintf("%s/mirror/example.test/shim/%s/1.0.0/linux_%s", b.Root, kind, runtime.GOARCH))
	b.Must("cp", Build(b.T, "sdk", "e2e/fixtures/provider", "./sdk"), dir+"/terraform-provider-"+kind)
	const required = "terraform {\n  required_providers {\n    sdk = { source = \"example.test/shim/%s\" }\n  }\n}\n"
	b.Init(terraform, fmt.Sprintf(required, kind)+config, b.Root+"/mirror")
}
