package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

func TestWithheldAreTheVariablesThatAPluginWillMiss(t *testing.T) {
	env := []string{"PATH=1", "AWS_KEY=1", "STAGE=1", "https_proxy=1", "PWD=1", "COOKIE=1"}
	env = append(env, environ.InternalPrefix+"X=1")
	rule := policy.Rule{Env: []string{"AWS_*"}, Set: []string{"HTTPS_PROXY=2"}}
	assert.Equal(t, []string{"STAGE"}, withheld(rule, env, "COOKIE"))
}

func TestTheVariablesThatAreDeniedAtTheStart(t *testing.T) {
	all := []string{"https_proxy=p", "NO_PROXY=n", "GODEBUG=g", "SSL_CERT_DIR=", "OTHER=o"}
	aws := []string{"AWS_REGION=r", "AWS_PROFILE=p", "AWS_ROLE_ARN=", "AWS_PAGER=less", "TF_AWS_X=x", "PGHOST=h"}
	for name, c := range map[string]struct {
		policy.Rule
		env, want []string
	}{
		"with a network":        {policy.Rule{}, all, []string{"https_proxy", "NO_PROXY", "GODEBUG"}},
		"kept":                  {policy.Rule{Env: []string{"GODEBUG", "NO_PROXY"}}, all, []string{"https_proxy"}},
		"set in the other case": {policy.Rule{Set: []string{"HTTPS_PROXY=q"}}, all[:1], nil},
		"only exceptions":       {policy.Rule{}, []string{"NO_PROXY=n"}, nil},
		"the table's":           {policy.Rule{Env: []string{"AWS_REGION"}}, aws, []string{"AWS_PROFILE", "TF_AWS_X"}},
		"ignored":               {policy.Rule{Env: []string{"AWS_*"}, Ignore: []string{"TF_AWS_*"}}, aws, nil},
		"offline":               {policy.Rule{Offline: true}, all, nil},
		"connecting to nothing": {policy.Rule{HasConnect: true}, all, nil},
		"behind shim's proxy":   {policy.Rule{HasConnect: true, Connect: []string{"*"}}, all, []string{"GODEBUG"}},
	} {
		c.Denials = policy.List
		w := resolveUnder(c.Rule, c.env...).Supervised
		var denied []string
		for _, u := range w.AtStart {
			if d, _ := w.Judge(u); d != nil {
				denied = append(denied, d.What)
			}
		}
		assert.Equal(t, c.want, denied, name)
	}
}

func TestWhoGetsTheCertificateSettings(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, name := range []string{"/company", "/other"} {
		require.NoError(t, os.WriteFile(dir+name, []byte("-----BEGIN CERTIFICATE-----"), 0o600))
	}
	for name, c := range map[string]struct {
		policy.Rule
		want string
	}{
		"with a network":        {policy.Rule{}, dir + "/company"},
		"with a list":           {policy.Rule{HasConnect: true, Connect: []string{"a.test"}}, dir + "/company"},
		"with its own":          {policy.Rule{Set: []string{"SSL_CERT_FILE=" + dir + "/other"}}, dir + "/other"},
		"meant to go without":   {policy.Rule{Ignore: []string{"SSL_*"}}, ""},
		"offline":               {policy.Rule{Offline: true}, ""},
		"connecting to nothing": {policy.Rule{HasConnect: true}, ""},
	} {
		d := resolveUnder(c.Rule, "SSL_CERT_FILE="+dir+"/company")
		assert.Equal(t, c.want, environ.Get(d.Env, "SSL_CERT_FILE"), name)
		given := slices.DeleteFunc(d.Confine[0].Read, func(path string) bool { return !strings.HasPrefix(path, dir) })
		assert.Equal(t, c.want, strings.Join(given, " "), name)
	}
}
