# shellcheck shell=bash
# The emulators of Kinesis and DynamoDB are npm packages.
need "Node.js 16 or later" nodejs node -e 'process.exit(parseInt(process.versions.node) < 16 ? 1 : 0)'
need "npm" npm command -v npm
