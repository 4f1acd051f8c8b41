package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

// A State is what Kubernetes believes of a pod. The zero value is none, and comes with every error.
type State string

const (
	Gone     State = "gone" // deleted, replaced by another of its name, or ended
	NotReady State = "not ready"
	Ready    State = "ready"
)

type podReply struct {
	Metadata struct {
		UID string `json:"uid"`
	} `json:"metadata"`
	Status struct {
		Phase      string      `json:"phase"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// State asks after a pod, of which it needs the namespace, the name and the UID. Only the API server's own word
// makes a pod Gone; any doubt is an error. A pod that was deleted by force may still run on a partitioned node.
func (c *Client) State(ctx context.Context, pod Pod) (State, error) {
	if pod.Namespace == "" || pod.Name == "" || pod.UID == "" {
		return "", fmt.Errorf("%+v lacks a namespace, a name or a UID", pod)
	}
	var found podReply
	err := c.call(ctx, http.MethodGet, "/api/v1/namespaces/"+url.PathEscape(pod.Namespace)+"/pods/"+url.PathEscape(pod.Name), nil, &found)
	switch {
	case isNoSuchPod(err, pod.Name):
		return Gone, nil
	case err != nil:
		return "", fmt.Errorf("get the pod %s/%s: %w", pod.Namespace, pod.Name, err)
	case found.Metadata.UID == "":
		return "", fmt.Errorf("get the pod %s/%s: the reply is not a pod", pod.Namespace, pod.Name)
	case found.Metadata.UID != pod.UID, found.Status.Phase == "Failed", found.Status.Phase == "Succeeded":
		return Gone, nil
	case slices.Contains(found.Status.Conditions, condition{Type: "Ready", Status: "True"}):
		return Ready, nil
	}
	return NotReady, nil
}

// isNoSuchPod tells a missing pod from the 404 of a proxy, or of an API server that is starting.
func isNoSuchPod(err error, name string) bool {
	failure, ok := errors.AsType[*statusError](err)
	return ok && failure.Reason == "NotFound" && failure.Details.Kind == "pods" && failure.Details.Name == name
}
