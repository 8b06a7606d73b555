"""MMDetection's standard train.py, with all its flags, and with mmfsuav loaded first."""

from mmfsuav.stack.mmdet_scripts import run_mmdet_script

if __name__ == '__main__':
    run_mmdet_script('train.py')
