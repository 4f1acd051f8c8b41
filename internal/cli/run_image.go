package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
)

// imageOnServer returns the server's image for the argument IMAGE: the deployed one of that name, or else one that
// is deployed from its registry. A save never counts, since any key could make one named "debian" and get others' jobs.
func (a *app) imageOnServer(ctx context.Context, t *target, name string, memory mebibytes) (imageARN string, err error) {
	if t.clients[0].IsAWS() {
		return "", errors.New("--endpoint names AWS, where an IMAGE cannot be run; name a sandpit server")
	}
	if strings.HasPrefix(name, "arn:") {
		return "", errors.New("give an ARN with --image")
	}
	if !strings.ContainsAny(name, ":/") {
		images, err := t.clients[0].Images(ctx)
		if err != nil {
			return "", err
		}
		for _, image := range images {
			switch {
			case image.Name != name || image.Saved:
			case memory != 0:
				return "", fmt.Errorf("--memory: %s is an image of the server, which has its own size", name)
			default:
				return image.ARN, nil
			}
		}
	}
	service, err := config.Load(config.Options{Image: name, ImageMemory: int(memory), Region: t.region})
	if err != nil {
		return "", err
	}
	imageARN, err = t.server.Stage(service, a.note).EnsureImage(ctx)
	if account.HasCode(err, "AccessDeniedException") {
		return "", fmt.Errorf("this key may not deploy, and the server has no image of %s that it may use\n"+
			"Run that once with a key that may deploy, and give this key the image %s. `sandpit images` lists what it may use", name, service.Sandboxes[0].ImageName)
	}
	return imageARN, err
}

// mebibytes is a flag that takes 2048 as well as 2G.
type mebibytes int

func (m *mebibytes) Set(text string) error {
	if strings.Trim(text, "0123456789") == "" {
		text += "M"
	}
	bytes, err := units.RAMInBytes(text)
	if err != nil || bytes < units.MiB {
		return errors.New("write it as in 512M or 2G")
	}
	*m = mebibytes(bytes / units.MiB)
	return nil
}

func (m *mebibytes) Type() string { return "size" }

func (m *mebibytes) String() string {
	if *m == 0 {
		return ""
	}
	return strconv.Itoa(int(*m))
}
