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
func (st *stage) startServe(ctx context.Context, undo *cleanup) (image, error) {
	const region = "us-east-1"
	project, root := st.project, filepath.Dir(st.project.Home)
	project.Home = filepath.Join(root, "server")
	certFile, keyFile := filepath.Join(root, "cert.pem"), filepath.Join(root, "key.pem")
	roots, err := writeCertificate(certFile, keyFile)
	if err != nil {
		return image{}, err
	}
	var key aws.Credentials
	printed, err := project.Command(ctx, "keys", "create", "--json", "bench").Output()
	if err := errors.Join(err, json.Unmarshal(printed, &key)); err != nil {
		return image{}, fmt.Errorf("making a key: %w", err)
	}

	server, err := harness.Start(project.Command(ctx, "serve", "--listen", "127.0.0.1:0", "--domain", "vm.test",
		"--tls-cert", certFile, "--tls-key", keyFile, "--terminate-on-stop", "--accept-no-limits"))
	if err != nil {
		return image{}, err
	}
	undo.later(server.Interrupt)
	endpoint, err := server.AwaitReady(ctx)
	if err != nil {
		return image{}, err
	}
	project.Env = []string{"AWS_ACCESS_KEY_ID=" + key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + key.SecretAccessKey, "AWS_CA_BUNDLE=" + certFile}
	if _, err := output(project.Command(ctx, "deploy", "--endpoint", endpoint)); err != nil {
		return image{}, err
	}
	time.Sleep(time.Second) // for its spares

	signed, err := client.New(aws.Config{
		Region: region, Credentials: credentials.StaticCredentialsProvider{Value: key},
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig = &tls.Config{RootCAs: roots} }),
	}, endpoint)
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
