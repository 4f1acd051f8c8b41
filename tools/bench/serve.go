//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const region = "us-east-1"

// serve compares dev with a server that has TLS, checks signatures and syncs its records.
func (st *stage) serve(ctx context.Context, undo *cleanup) error {
	hosted, err := st.startServe(ctx, undo)
	if err != nil {
		return err
	}
	const underDev, underServe = "dev", "serve, with TLS and signatures"
	r, err := sample(ctx, st.name+": a launch from a spare, to the first reply", "ms", 2*st.rounds,
		step{underDev, unhurried(imageOf(st.pooled))}, step{underServe, unhurried(hosted)})
	r.judge(atMost(underServe, 1.5, underDev))
	return err
}

// unhurried keeps a server's launches over a second apart. Closer ones make its pool grow, which would disturb the samples.
func unhurried(i image) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		time.Sleep(600*time.Millisecond - pause)
		return i.timeLaunch("/")(ctx)
	}
}

// startServe starts a server, and deploys the app to it.
func (st *stage) startServe(ctx context.Context, undo *cleanup) (_ image, err error) {
	project := st.project
	if project.Home, err = os.MkdirTemp(filepath.Dir(st.project.Home), "server-"); err != nil {
		return image{}, err
	}
	f, err := newFront(project.Home)
	if err != nil {
		return image{}, err
	}
	printed, err := project.Command(ctx, "keys", "create", "--json", "bench").Output()
	if err := errors.Join(err, json.Unmarshal(printed, &f.key)); err != nil {
		return image{}, fmt.Errorf("making a key: %w", err)
	}

	server, err := harness.Start(project.Command(ctx, append([]string{"serve", "--listen", "127.0.0.1:0", "--terminate-on-stop", "--accept-no-limits"}, f.flags()...)...))
	if err != nil {
		return image{}, err
	}
	undo.later(server.Interrupt)
	if f.endpoint, err = server.AwaitReady(ctx); err != nil {
		return image{}, err
	}
	return f.deploy(ctx, project)
}

// front is how a caller reaches a server or a gateway that has TLS and checks signatures.
type front struct {
	endpoint          string
	key               aws.Credentials
	certFile, keyFile string
	roots             *x509.CertPool
}

// newFront puts a certificate in dir. The caller sets the endpoint and the key.
func newFront(dir string) (f front, err error) {
	f.certFile, f.keyFile = filepath.Join(dir, "front-cert.pem"), filepath.Join(dir, "front-key.pem")
	f.roots, err = writeCertificate(f.certFile, f.keyFile)
	return f, err
}

func (f front) flags() []string {
	return []string{"--domain", "vm.test", "--tls-cert", f.certFile, "--tls-key", f.keyFile}
}

func (f front) settings() aws.Config {
	return aws.Config{
		Region: region, Credentials: credentials.StaticCredentialsProvider{Value: f.key},
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig = &tls.Config{RootCAs: f.roots} }),
	}
}

// deploy returns the image of the project's sandbox.
func (f front) deploy(ctx context.Context, project harness.Project) (image, error) {
	project.Env = []string{"AWS_ACCESS_KEY_ID=" + f.key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + f.key.SecretAccessKey, "AWS_CA_BUNDLE=" + f.certFile}
	if _, err := output(project.Command(ctx, "deploy", "--endpoint", f.endpoint)); err != nil {
		return image{}, err
	}
	time.Sleep(time.Second) // for its spares
	signed, err := client.New(f.settings(), f.endpoint)
	return image{signed, arn.Image(region, "bench-app-dev")}, err
}

// writeCertificate makes one for the loopback, which is its own CA.
func writeCertificate(certFile, keyFile string) (*x509.CertPool, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM, roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return roots, errors.Join(certErr, keyErr, os.WriteFile(certFile, certPEM, 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}
