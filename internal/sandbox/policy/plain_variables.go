package policy

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file serves drafts and hints. Nothing in it decides what a plugin gets.

const (
	gcloud = "CLOUDSDK_* GOOGLE_APPLICATION_CREDENTIALS"
	gh     = "GH_CONFIG_DIR GH_ENTERPRISE_TOKEN GH_HOST GH_REPO GH_TOKEN GITHUB_ENTERPRISE_TOKEN GITHUB_TOKEN"
)

// programs has those that choose an identity or a target by their variables.
var programs = map[string]string{
	"aws":                    "AWS_*",
	"aws-iam-authenticator":  "AWS_*",
	"az":                     "AZURE_*",
	"bao":                    "BAO_* VAULT_*",
	"docker":                 "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY",
	"doctl":                  "DIGITALOCEAN_*",
	"gcloud":                 gcloud,
	"gh":                     gh,
	"git":                    "GIT_DIR GIT_WORK_TREE GIT_SSH_COMMAND",
	"gke-gcloud-auth-plugin": gcloud,
	"gsutil":                 gcloud,
	"helm":                   "HELM_* KUBECONFIG " + inCluster,
	"kubectl":                "KUBECONFIG " + inCluster,
	"kubelogin":              "AAD_* " + azure,
	"mysql":                  "MYSQL_*",
	"openstack":              "OS_*",
	"pg_dump":                postgres,
	"pg_restore":             postgres,
	"psql":                   postgres,
	"sops":                   "SOPS_*",
	"ssh":                    "SSH_AUTH_SOCK",
	"vault":                  "VAULT_*",
}

// VariablesOf returns globs of the variables that a draft gives the program or script with this name.
func VariablesOf(name string) []string { return strings.Fields(programs[name]) }

// groups has globs of the variables that only make sense together. With AWS_REGION and without the keys, a script
// logs in as someone else. Terragrunt sets a TF_VAR_ for each input.
var groups = sync.OnceValue(func() []string {
	rows := slices.Concat(slices.Collect(maps.Values(providers)), slices.Collect(maps.Values(programs)))
	globs := strings.Fields("TF_VAR_* PKR_VAR_* GIT_CONFIG_* " + strings.Join(rows, " "))
	return slices.DeleteFunc(globs, func(glob string) bool { return !strings.HasSuffix(glob, "*") })
})

// EnvEntry returns what stands for a variable in a line of env or withhold: the glob of its group, or else its name.
// It returns no glob that would also give something that the rule withholds.
func EnvEntry(rule Rule, name string) string {
	i := slices.IndexFunc(groups(), func(group string) bool { return MatchGlob(group, name) })
	if i >= 0 && !rule.WithholdsSomeOf(groups()[i]) {
		return groups()[i]
	}
	return SpellVariable(name)
}

// SpellVariable returns the glob for one name. A name may have characters that a glob can't.
func SpellVariable(name string) string {
	return strings.Map(func(r rune) rune {
		if environ.NotInName(r) && !strings.ContainsRune("%+-.:@", r) {
			return '?'
		}
		return r
	}, name)
}

var (
	secretName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)TOKEN|SECRET|KEY|PASS|PWD|CRED|AUTH|PRIVATE|CONN|DSN|URL|URI|HOOK|CERT|SIGN|SALT|` +
			`SEED|SESSION|COOKIE|JWT|BEARER|LICEN[CS]E|(^|_)(PAT|PW|PIN|T?OTP|MFA|CODE|P?SK)\d*(_|$)`)
	})
	// A number or a version, or words with at most one digit, such as true, Blue or eu-west-1.
	plainWord = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(v?\d{1,5}(\.\d+)*|[A-Z]+|[./]*[A-Za-z][a-z]*([-_./][a-z]+)*([-_]?\d)?|\.+)$`)
	})
)

// maxPlainWord is the longest word that a draft takes for a setting. Generated secrets are longer.
const maxPlainWord = 16

// IsPlain reports whether a draft may give a variable unasked: its name does not look secret and is in no group, and
// its value is a path, a number, a boolean or a short word.
func IsPlain(name, value string) bool {
	if secretName().MatchString(name) || matches(groups(), name) || SpellVariable(name) != name {
		return false
	}
	return len(value) <= maxPlainWord && plainWord().MatchString(value) || isPath(value)
}

// isPath reports whether a value is a path on this machine, or a list that starts with one. A key in base64 may start
// with a slash too, and so may a command line or a connection string with a password.
func isPath(value string) bool {
	list := strings.FieldsFunc(value, func(r rune) bool { return r == ':' })
	isOther := func(item string) bool { return !filepath.IsAbs(item) || strings.ContainsAny(item, " \t\n=?") }
	if len(list) == 0 || slices.ContainsFunc(list, isOther) {
		return false
	}
	_, err := os.Stat(cmp.Or(strings.TrimSuffix(filepath.Dir(list[0]), "/"), list[0]))
	return err == nil
}
