// Package container tells whether the process runs in a container, whose files may vanish with it.
package container

import (
	"errors"
	"io/fs"
	"slices"
)

// Inside is given os.Getenv and os.Stat. It takes a mark that cannot be looked for as found.
func Inside(getenv func(string) string, stat func(string) (fs.FileInfo, error)) bool {
	for _, mark := range []string{"/.dockerenv", "/run/.containerenv"} {
		if _, err := stat(mark); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	// Under containerd and the like there is no such file, and only the platform's own variables tell.
	return slices.ContainsFunc([]string{
		"container", "KUBERNETES_SERVICE_HOST", "ECS_CONTAINER_METADATA_URI", "ECS_CONTAINER_METADATA_URI_V4", "AWS_LAMBDA_FUNCTION_NAME",
		"K_SERVICE", "CLOUD_RUN_JOB", "CONTAINER_APP_NAME", "CONTAINER_APP_JOB_NAME", "NOMAD_ALLOC_ID", "DYNO",
	}, func(name string) bool { return getenv(name) != "" })
}
