package denial

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
)

// newPlace returns the place of a plugin in the unit live/test of a checkout, with shim started at the top of that.
// It makes the files, which start at the directory that holds the checkout and HOME.
func newPlace(t *testing.T, files ...string) (p Place, top string) {
	top = t.TempDir()
	for _, file := range append(files, "repo/.git/HEAD", "repo/live/test/terragrunt.hcl") {
		require.NoError(t, os.MkdirAll(filepath.Dir(top+"/"+file), 0o700))
		require.NoError(t, os.WriteFile(top+"/"+file, nil, 0o600))
	}
	anchors := policy.Anchors{Start: top + "/repo", Repo: top + "/repo"}
	return Place{Dir: top + "/repo/live/test", Home: top + "/home", Anchors: anchors}, top
}

func (p Place) entry(key, path string) string {
	key, path = p.Cover(key, path)
	return PolicyLine(key, p.Spell(path, false))
}

func TestAnInterpreterIsSuggestedAsAWhole(t *testing.T) {
	for want, c := range map[string]struct{ installed, read string }{
		"~/.pyenv": {"home/.pyenv/shims/python", "home/.pyenv/versions/3.11.7/lib/os.py"},
		"~/.rbenv": {"home/.rbenv/shims/ruby home/.rbenv/versions/3.3.0/bin/ruby", "home/.rbenv/libexec/rbenv"},
		"~/.local/share/mise": {
			"home/.local/share/mise/shims/node", "home/.local/share/mise/installs/node/22.1.0/lib/keys/a",
		},
		"~/.nvm/versions/node": {"home/.nvm/versions/node/v22.1.0/lib/a", "home/.nvm/versions/node/v22.1.0/bin/node"},
		"~/tools/Python":       {"home/tools/Python/3.12.1/x64/bin/python3", "home/tools/Python/3.12.1/x64/lib/os.py"},
		"~/miniconda3": {
			"home/miniconda3/bin/python home/miniconda3/lib/a home/miniconda3/envs/a/bin/python",
			"home/miniconda3/envs/a/lib/os.py",
		},
		"${repo.root}/.venv": {"repo/.venv/bin/python", "repo/.venv/lib/python3.11/site-packages/a.py"},
		// What holds more than interpreters is never the entry.
		"~/apps/node-22":      {"home/apps/node-22/bin/node", "home/apps/node-22/lib/a"},
		"~/python/game/.venv": {"home/python/game/.venv/bin/python", "home/python/game/.venv/lib/a"},
		"~/.local/lib/a":      {"home/.local/bin/python3", "home/.local/lib/a"},
		"~/lib/a":             {"home/bin/python3", "home/lib/a"},
		"${repo.root}/lib/a":  {"repo/bin/python3", "repo/lib/a"},
		"~/tool/lib/a":        {"home/tool/bin/tool", "home/tool/lib/a"},
	} {
		p, top := newPlace(t, append(strings.Fields(c.installed), c.read)...)
		assert.Equal(t, PolicyLine(ReadKey, want), p.entry(ReadKey, top+"/"+c.read))
		assert.NotEqual(t, PolicyLine(WriteKey, want), p.entry(WriteKey, top+"/"+c.read+"2"), "only reads are widened")
	}
}

func TestAVariableIsPreferredWhereItsValueIsThePath(t *testing.T) {
	p, top := newPlace(t, "home/.kube/config", "run/a")
	p.Variables = []string{
		"A_CONFIG=" + top + "/home/.kube/config", "B_CONFIG=" + top + "/home/.kube/config", "OUT=" + top + "/repo/out/log",
		"SSH_AUTH_SOCK=" + top + "/ssh-*/agent", "UNIT=" + p.Dir, "WORKSPACE=" + p.Repo, "USER_DIR=" + p.Home,
	}
	assert.Equal(t, `read = ["$A_CONFIG"]`, p.entry(ReadKey, top+"/home/.kube/config"))
	assert.Equal(t, `write = ["$OUT"]`, p.entry(WriteKey, top+"/repo/out/log"))
	socket, ok := p.SpellSocket(top + "/ssh-*/agent")
	assert.True(t, ok)
	assert.Equal(t, "$SSH_AUTH_SOCK", socket)
	for path, want := range map[string]string{p.Dir: ".", p.Repo: policy.RepoRoot, p.Home: "~"} {
		assert.Equal(t, want, p.Spell(path, false), "it holds where the variable is not set")
	}
	p.Env = []string{"B_*"}
	assert.Equal(t, `read = ["$B_CONFIG"]`, p.entry(ReadKey, top+"/home/.kube/config"), "the plugin gets this one")
}

func TestEntriesForAUnitDoNotDependOnWhereTerragruntCopiesIt(t *testing.T) {
	for _, downloads := range []string{"repo/live/test/.terragrunt-cache", "repo/.cache", "home/.cache/tg", "elsewhere"} {
		p, top := newPlace(t)
		unit := p.Dir
		source := filepath.Join(top, downloads, policy.UnitHash(unit), policy.UnitHash("source"))
		p.Dir = source + "/modules/app"
		assert.Equal(t, `read = ["${terragrunt.dir}/a"]`, p.entry(ReadKey, unit+"/a"), downloads)
		assert.Equal(t, `create = ["${terragrunt.dir}/out"]`, p.entry(CreateKey, unit+"/out"), downloads)
		assert.Equal(t, `write = ["${terragrunt.dir}"]`, p.entry(CreateKey, unit), downloads)
		assert.Equal(t, `read = ["../other/a"]`, p.entry(ReadKey, source+"/modules/other/a"), downloads)
		assert.Equal(t, `read = ["${repo.root}/a"]`, p.entry(ReadKey, p.Repo+"/a"), downloads)
		assert.NotEmpty(t, p.Danger(WriteKey, p.Repo), downloads)
		socket, _ := p.SpellSocket(unit + "/db.sock")
		assert.Equal(t, "${terragrunt.dir}/db.sock", socket, downloads)
	}
}

func TestANameThatChangesBetweenJobsBecomesAWildcard(t *testing.T) {
	for name, domain := range map[string]string{
		"run-actions-1-azure-eastus": "actions.githubusercontent.com", "store": "azconfig.io", "a.dev": "azuresynapse.net",
		"bus": "servicebus.windows.net", "a.blob.core": "usgovcloudapi.net", "management": "chinacloudapi.cn",
		"sts.eusc-de-east-1": "amazonaws.eu",
	} {
		assert.Equal(t, "*."+domain+":443", destinationEntry(name+"."+domain+":443"))
		assert.Contains(t, DestinationCost("*."+domain+":443"), "an attacker's too")
	}
	assert.Equal(t, "raw.githubusercontent.com:443", destinationEntry("raw.githubusercontent.com:443"))
}

func TestAMetadataServerIsAChoice(t *testing.T) {
	p := Place{Anchors: policy.Anchors{Variables: []string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://localhost:1338/", "GCE_METADATA_HOST=127.0.0.1:8080",
	}}}
	for seen := range strings.FieldsSeq(`169.254.169.254:80 169.254.170.2:80 [fd00:ec2::254]:80 100.100.100.200:80
		metadata.google.internal metadata.google.internal:80 127.0.0.1:8080 127.0.0.1:1338 localhost:1338`) {
		assert.Contains(t, p.MetadataChoice(seen), PolicyLine("ignore", Glob(seen)))
	}
	for seen := range strings.FieldsSeq(`127.0.0.1:80 localhost:80 a.localhost 192.0.2.1:80 metadata.example.test
		* /a @a`) {
		assert.Empty(t, p.MetadataChoice(seen), seen)
	}
}
