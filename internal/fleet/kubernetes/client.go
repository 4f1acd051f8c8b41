// Package kubernetes asks the API server the two things that a gateway needs to know: which pod a token belongs to,
// and whether a pod is still there. No launch waits for either.
package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	accountDir  = "/var/run/secrets/kubernetes.io/serviceaccount"
	callTimeout = 10 * time.Second
	maxReply    = 4 << 20 // more than etcd stores for one object
)

// A Client calls the API server as the pod's service account. It is safe for concurrent use.
type Client struct {
	server    string
	tokenFile string
	http      *http.Client
}

// InCluster returns a client of the cluster that this process runs in. It makes no call.
func InCluster() (*Client, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("this is not a Kubernetes pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not both set")
	}
	return newClient(net.JoinHostPort(host, port), accountDir)
}

func newClient(address, dir string) (*Client, error) {
	caFile := filepath.Join(dir, "ca.crt")
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA (the pod needs automountServiceAccountToken: true): %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", caFile)
	}
	return &Client{
		server:    "https://" + address,
		tokenFile: filepath.Join(dir, "token"),
		http: &http.Client{
			Timeout: callTimeout,
			// HTTP/1.1, so that a call that times out takes its dead connection with it.
			Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, IdleConnTimeout: time.Minute},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// A statusError is a reply other than success. Its fields are empty unless the API server itself wrote it.
type statusError struct {
	code    int
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Details struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"details"`
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the Kubernetes API server answered %d: %s", e.code, e.Message), ": ")
}

func (c *Client) call(ctx context.Context, method, path string, body []byte, reply any) error {
	// The kubelet replaces the token before it expires.
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return fmt.Errorf("read the service account's token: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		failure := &statusError{code: response.StatusCode}
		_ = json.Unmarshal(data, failure) // a proxy's page has only its code to give
		return failure
	}
	return json.Unmarshal(data, reply)
}
