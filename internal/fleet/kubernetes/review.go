package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Audience is what a worker's projected token is for. The API server takes no such token as a credential.
const Audience = "sandpit"

// ErrRejected means that the API server answered, and that the token is not a live pod's for Audience.
var ErrRejected = errors.New("the token was rejected")

// A Pod is one run of a pod: another of the same name has another UID.
type Pod struct {
	Namespace string
	Account   string // the service account's name
	Name      string
	UID       string
}

// https://kubernetes.io/docs/reference/kubernetes-api/authentication-resources/token-review-v1/
type reviewRequest struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Spec       reviewSpec `json:"spec"`
}

type reviewSpec struct {
	Token     string   `json:"token"`
	Audiences []string `json:"audiences"`
}

type reviewStatus struct {
	Authenticated bool     `json:"authenticated"`
	Audiences     []string `json:"audiences"`
	Error         string   `json:"error"`
	User          struct {
		Username string `json:"username"`
		Extra    struct {
			PodName []string `json:"authentication.kubernetes.io/pod-name"`
			PodUID  []string `json:"authentication.kubernetes.io/pod-uid"`
		} `json:"extra"`
	} `json:"user"`
}

// Review returns the pod that the token was issued to. Any pod can get such a token, so the caller must check
// the namespace and the account. An error that does not match ErrRejected says nothing about the token.
func (c *Client) Review(ctx context.Context, token string) (Pod, error) {
	if token = strings.TrimSpace(token); token == "" {
		return Pod{}, fmt.Errorf("%w: it is empty", ErrRejected)
	}
	body, err := json.Marshal(reviewRequest{
		APIVersion: "authentication.k8s.io/v1",
		Kind:       "TokenReview",
		Spec:       reviewSpec{Token: token, Audiences: []string{Audience}},
	})
	if err != nil {
		return Pod{}, err
	}
	var reply struct {
		Status reviewStatus `json:"status"`
	}
	if err := c.call(ctx, http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", body, &reply); err != nil {
		return Pod{}, fmt.Errorf("review a token: %w", err)
	}
	return reply.Status.pod()
}

func (s reviewStatus) pod() (Pod, error) {
	if !s.Authenticated {
		return Pod{}, fmt.Errorf("%w: %s", ErrRejected, cmp.Or(s.Error, "Kubernetes does not know it"))
	}
	// An authenticator that knows nothing of audiences accepts a token without naming any.
	if !slices.Contains(s.Audiences, Audience) {
		return Pod{}, fmt.Errorf("%w: it is not for the audience %q", ErrRejected, Audience)
	}
	qualified, isAccount := strings.CutPrefix(s.User.Username, "system:serviceaccount:")
	namespace, account, _ := strings.Cut(qualified, ":")
	pod := Pod{Namespace: namespace, Account: account, Name: only(s.User.Extra.PodName), UID: only(s.User.Extra.PodUID)}
	if !isAccount || !pod.isComplete() {
		return Pod{}, fmt.Errorf("%w: it is %s's, but no pod's; use a projected service account token", ErrRejected, s.User.Username)
	}
	return pod, nil
}

func (p Pod) isComplete() bool {
	return p.Namespace != "" && p.Account != "" && p.Name != "" && p.UID != ""
}

func only(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}
