package testserver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	jvmHeap = "-Xms128m -Xmx768m"
	// No collector threads and no optimizing compiler, which would take the cores that the tests need.
	// Checking the bytecode would be a fifth of a broker's start.
	jvmQuickStart = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
	// noLogs is a configuration of Logback.
	noLogs = `<configuration><root level="OFF"/></configuration>`
)

// jvm runs classes from one class path, with flags that favour a quick start.
type jvm struct {
	path, classpath string
	flags           []string
}

func newJVM(ctx context.Context, classpath func(context.Context) (string, error)) (j jvm, err error) {
	if j.path, err = exec.LookPath("java"); err != nil {
		return j, fmt.Errorf("%w; install Java 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
	}
	j.classpath, err = classpath(ctx)
	return j.with(strings.Fields(jvmHeap + " " + jvmQuickStart)...), err
}

// with returns a JVM that has more flags, which override earlier ones of their kind.
func (j jvm) with(flags ...string) jvm {
	j.flags = slices.Concat(j.flags, flags)
	return j
}

// compile returns a JVM that also has a program's classes. All test binaries share one run of javac.
func (j jvm) compile(ctx context.Context, class, program string) (jvm, error) {
	classes, err := cached(fmt.Sprintf("jars/application-%.6x", sha256.Sum256([]byte(j.classpath+program))), func(work string) error {
		javac, err := exec.LookPath("javac")
		if err != nil {
			return fmt.Errorf("%w; install a JDK, 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
		}
		source := filepath.Join(work, class+".java")
		if err := os.WriteFile(source, []byte(program), 0o644); err != nil {
			return err
		}
		_, err = run(exec.CommandContext(ctx, javac, "-J-XX:TieredStopAtLevel=1", "-proc:none", "--release", "17", "-cp", j.classpath, "-d", filepath.Join(work, "out"), source))
		return err
	})
	j.classpath = classes + string(os.PathListSeparator) + j.classpath
	return j, err
}

func (j jvm) command(ctx context.Context, logLevel, mainClass string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, j.path, slices.Concat(j.flags, []string{
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + logLevel,
		"-cp", j.classpath, mainClass,
	}, args)...)
}
