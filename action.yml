name: oneknob
description: Times a pull request against its base in one job, comments, and fails if it is slower
branding:
  icon: activity
  color: blue

inputs:
  fail-beyond:
    description: Fail unless a loss of more than this is ruled out. Empty only reports
    default: 5%
  base:
    description: A branch, tag or whole commit id of origin to compare with. By default the event tells
  filter:
    description: Time only the benchmarks whose names match this regular expression
  build:
    description: A shell script that builds each side
  command:
    description: Time this in place of the project's benchmarks. Quotes group words; nothing is expanded
  args:
    description: Further flags for `oneknob vs`, split as the command is
  working-directory:
    description: Where the project lies
    default: .
  name:
    description: Tells this use's comment, artifact and cache from those of others
    default: ${{ github.job }}-${{ strategy.job-index }}
  comment:
    description: Whether to comment on the pull request, true or false
    default: "true"

outputs:
  outcome:
    description: passed, tripped, undecided or error
    value: ${{ steps.measure.outputs.outcome }}
  report:
    description: The path of the report, in Markdown
    value: ${{ steps.measure.outputs.report }}
  pack:
    description: The path of the packed cohort, if there is one
    value: ${{ steps.measure.outputs.pack }}

# Values reach the scripts through the environment alone, where they stay text.
runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/prepare.sh"'
      env:
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}

    - if: steps.prepare.outputs.program-key != ''
      id: program
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.root }}
        key: ${{ steps.prepare.outputs.program-key }}

    - if: steps.prepare.outputs.program-key != '' && steps.program.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install.sh"'
      env:
        ROOT: ${{ steps.prepare.outputs.root }}

    - if: steps.prepare.outputs.program-key != '' && steps.program.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.root }}
        key: ${{ steps.prepare.outputs.program-key }}

    # An entry cannot be changed, so each run takes the latest and stores its own.
    - uses: actions/cache/restore@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.cache-prefix }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.prepare.outputs.cache-prefix }}

    # This step succeeds whatever it finds, so that the next ones can tell of it. The last one fails.
    - id: measure
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/measure.sh"'
      working-directory: ${{ inputs.working-directory }}
      env:
        PROGRAM: ${{ steps.prepare.outputs.program }}
        WORK: ${{ steps.prepare.outputs.work }}
        ONEKNOB_CACHE: ${{ steps.prepare.outputs.cache }}
        INPUT_FAIL_BEYOND: ${{ inputs.fail-beyond }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_FILTER: ${{ inputs.filter }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}

    - uses: actions/cache/save@v5
      with:
        path: ${{ steps.prepare.outputs.cache }}
        key: ${{ steps.prepare.outputs.cache-prefix }}${{ github.run_id }}-${{ github.run_attempt }}

    - if: steps.measure.outputs.pack != ''
      id: upload
      uses: actions/upload-artifact@v7
      continue-on-error: true
      with:
        name: oneknob-${{ steps.prepare.outputs.name }}
        path: ${{ steps.measure.outputs.pack }}
        compression-level: 0

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/action/publish.sh"'
      env:
        NAME: ${{ steps.prepare.outputs.name }}
        INPUT_COMMENT: ${{ inputs.comment }}
        REPORT: ${{ steps.measure.outputs.report }}
        PACK_URL: ${{ steps.upload.outputs.artifact-url }}
        TOKEN: ${{ github.token }}

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/action/conclude.sh"'
      env:
        CODE: ${{ steps.measure.outputs.code }}
