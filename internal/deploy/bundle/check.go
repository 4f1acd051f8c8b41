package bundle

import (
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/config"
)

// maxVariables is the limit in CloudFormation's schema of an image. The API, and so dev and serve, take more.
const maxVariables = 50

// Check names each setting of the service's sandboxes that AWS cannot do.
func Check(service *config.Service) error {
	var errs []error
	for _, sandbox := range service.Sandboxes {
		refuse := func(key, reason string) {
			errs = append(errs, fmt.Errorf("sandboxes.%s.%s: %s, or deploy to a sandpit server with --endpoint", sandbox.Name, key, reason))
		}
		const inS3 = "on AWS it goes into the zip's Dockerfile, but sandpit does not change a zip in S3; write it in that Dockerfile"
		spec := sandbox.Build
		if spec.NoApp {
			refuse("command", `AWS cannot run "none", since a MicroVM there needs an app; give a command such as [sleep, infinity]`)
		}
		if len(spec.Secrets) > 0 {
			refuse("build.secrets", "AWS has no way to give a secret to a build; build the image elsewhere and name it in `image`")
		}
		if count := len(sandbox.Environment); count > maxVariables {
			refuse("environment", fmt.Sprintf("has %d variables, counting inherited ones, and CloudFormation allows %d; move some to ENV lines of the Dockerfile",
				count, maxVariables))
		}
		if !sandbox.InS3() {
			continue
		}
		if spec.Command != nil {
			refuse("command", inS3)
		}
		if len(spec.Args) > 0 {
			refuse("build.args", inS3)
		}
		if spec.Target != "" {
			refuse("build.target", inS3)
		}
		if sandbox.ExecHelper {
			refuse("execHelper", "the helper goes into the zip, but sandpit does not change a zip in S3; "+
				"make `artifact` a directory, or remove the key to have the helper sent on first use")
		}
	}
	return errors.Join(errs...)
}
