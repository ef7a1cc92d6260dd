package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"
)

// replyFilter carries the connections between a host and one provider.
//
// go-plugin's mutual TLS is what keeps others off a provider's socket, so it stays on. The filter has a certificate of
// its own, which each side is given in the place of the other's. It admits only the host's certificate, and the
// provider admits only the filter's.
type replyFilter struct {
	// IsStopped reports whether the provider has been denied something. It has to be true before the provider can
	// notice that.
	IsStopped func() bool

	own                tls.Certificate
	asServer, asClient *tls.Config // nil if the host uses no TLS
}

// serverName is the one that go-plugin expects.
const serverName = "localhost"

// MeetHost takes the host's certificate as go-plugin passes it, and returns the one to give the provider.
func (f *replyFilter) MeetHost(hostPEM string) (ownPEM string, err error) {
	host := x509.NewCertPool()
	if !host.AppendCertsFromPEM([]byte(hostPEM)) {
		return "", errors.New("its host's certificate can't be read")
	}
	if f.own, err = newCertificate(); err != nil {
		return "", fmt.Errorf("shim can't make a certificate: %w", err)
	}
	f.asServer = f.config()
	f.asServer.ClientCAs, f.asServer.ClientAuth = host, tls.RequireAndVerifyClientCert
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.own.Certificate[0]})), nil
}

// MeetProvider takes the certificate in a provider's handshake, and returns the one to give the host.
func (f *replyFilter) MeetProvider(field string) (ownField string, err error) {
	if f.asServer == nil && field == "" {
		return "", nil
	} else if f.asServer == nil {
		return "", errors.New("uses TLS, though its host does not")
	}
	encoded, _ := base64.RawStdEncoding.DecodeString(field)
	certificate, err := x509.ParseCertificate(encoded)
	if err != nil {
		return "", errors.New("announced no certificate that can be read, though its host uses TLS")
	}
	f.asClient = f.config()
	f.asClient.RootCAs = x509.NewCertPool()
	f.asClient.RootCAs.AddCert(certificate)
	return base64.RawStdEncoding.EncodeToString(f.own.Certificate[0]), nil
}

func (f *replyFilter) config() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{f.own}, ServerName: serverName, NextProtos: []string{"h2"},
		CurvePreferences:       []tls.CurveID{tls.CurveP256}, // all hosts and providers have it, also in FIPS mode
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	}
}

// newCertificate has the subject of go-plugin's own, since old clients choose a certificate by that.
func newCertificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: serverName, Organization: []string{"HashiCorp"}},
		DNSNames: []string{serverName}, IsCA: true, BasicConstraintsValid: true,
		// Go would otherwise make this with SHA-1, which panics under GODEBUG=fips140=only.
		SubjectKeyId: []byte("shim"),
		KeyUsage:     x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		NotBefore:    time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}, err
}

// Carry is a launch.Carry.
func (f *replyFilter) Carry(host, provider net.Conn) {
	if f.asServer != nil {
		server := tls.Server(host, f.asServer)
		if err := server.Handshake(); err != nil {
			return // a stranger learns nothing of the provider
		}
		host, provider = server, tls.Client(provider, f.asClient)
	}
	carry(host, provider, f.IsStopped)
}
