package harness

import "testing"

// Terraform returns the release on which the main job is shown.
func Terraform(t testing.TB) string { return Tool(t, "terraform=1.3.9") + "/bin/terraform" }

// LocalProvider returns a -plugin-dir with hashicorp/local 2.3.0, which is
// built on a go-plugin that knows no PLUGIN_UNIX_SOCKET_DIR.
func LocalProvider(t testing.TB) string {
	return Tool(t, "terraform-provider-local=2.3.0") + "/plugins"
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
