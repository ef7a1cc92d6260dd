package cloud

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const (
	vaultAddress = "vault.example.test:8200"
	vaultToken   = "made-up-vault-token"
)

// startEstateServers starts all that the estate's providers talk to, under the names that it would really have. Those
// resolve to the test's own loopback. It returns the certificate that clients have to trust.
func startEstateServers(t *testing.T) (authority string) {
	harness.StartDNS(t, harness.Zone{"*.amazonaws.com": harness.ServerIP, "*.example.test": harness.ServerIP})
	startVault(t)
	startPostgres(t)
	moto := "127.0.0.1:" + harness.StartAWS(t).Port
	toMoto := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", moto // the Host header stays, and tells moto the service
	}}
	return serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Host, ".eks.amazonaws.com") {
			toMoto.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		const configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"cluster": %q}}`
		_, _ = fmt.Fprintf(w, configMap, path.Base(r.URL.Path), r.Host)
	})
}

// serveTLS answers on port 443 for any name, and returns the certificate of its authority.
func serveTLS(t *testing.T, handler http.HandlerFunc) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	tomorrow := time.Now().Add(24 * time.Hour)
	authority := &x509.Certificate{NotAfter: tomorrow, IsCA: true, BasicConstraintsValid: true}
	authority.Subject.CommonName = "the test's authority"
	root, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	require.NoError(t, err)

	listener, err := tls.Listen("tcp", harness.ServerIP+":443", &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			site := &x509.Certificate{NotAfter: tomorrow, DNSNames: []string{hello.ServerName}}
			signed, err := x509.CreateCertificate(rand.Reader, site, authority, key.Public(), key)
			return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}, err
		},
	})
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root}))
}

func startVault(t *testing.T) {
	b, vault := harness.NewAs(t, harness.Unprivileged(), 40), harness.Tool(t, "vault=2.0.1")+"/bin/vault"
	address := harness.ServerIP + ":8200"
	startServer(b, vault, "server", "-dev", "-dev-root-token-id="+vaultToken, "-dev-listen-address="+address)
	harness.Eventually(t, "Vault has mounted secret/", func() bool {
		request, _ := http.NewRequest(http.MethodGet, "http://"+address+"/v1/secret/config", nil)
		request.Header.Set("X-Vault-Token", vaultToken)
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

const postgresPassword = "made-up-password"

func startPostgres(t *testing.T) {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(installed) == 0 {
		harness.Skip(t, "%s is not installed", "Debian's postgresql")
	}
	const nobody = 65534 // PostgreSQL refuses root, and needs a user that has an account
	b, bin := harness.NewAs(t, cmp.Or(os.Geteuid(), nobody), 40), installed[0]
	password := b.Write("password", postgresPassword)
	b.Must(bin+"/initdb", "--no-sync", "-A", "scram-sha-256", "-U", "admin", "--pwfile", password, "db")
	require.NoError(t, os.WriteFile(b.Path("db/pg_hba.conf"), []byte("host all all all scram-sha-256\n"), 0o600))
	startServer(b, bin+"/postgres", "-D", "db", "-F", "-h", harness.ServerIP, "-k", "")
	harness.Eventually(t, "PostgreSQL is ready", func() bool {
		return b.Run(bin+"/pg_isready", "-h", harness.ServerIP).Status == 0
	})
}

// startServer runs a server until the test ends. A box would end it after the time that one command may take.
func startServer(b *harness.Box, argv ...string) {
	server := exec.CommandContext(b.T.Context(), argv[0], argv[1:]...)
	server.Dir, server.Env, server.SysProcAttr = b.Dir, b.Env, b.Command(argv...).SysProcAttr
	server.SysProcAttr.Pdeathsig = syscall.SIGKILL
	server.Cancel = func() error { return server.Process.Signal(os.Interrupt) } // so that it ends its children
	server.WaitDelay = 20 * time.Second
	require.NoError(b.T, server.Start())
	b.T.Cleanup(func() { _ = server.Wait() })
}
